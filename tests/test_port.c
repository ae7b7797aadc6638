/* Reaching a server in a sandbox. */
#include <pthread.h>
#include <sys/socket.h>

#include "base/fs.h"
#include "base/text.h"
#include "support/workspace.h"

enum { PORT = 7000, LARGE = 4 * MIB };

/* For each connection: read to the end into the file "got", then answer with the file "answer". */
static void start_collector(space_sandbox *sb, const char *address)
{
    static const char server[] =
        "import _socket as S, sys\n"
        "s = S.socket(S.AF_INET6 if ':' in sys.argv[1] else S.AF_INET)\n"
        "s.bind((sys.argv[1], 7000)); s.listen(); print('up', flush=True)\n"
        "while True:\n"
        "    try:\n"
        "        with open(s._accept()[0], 'r+b', 0) as c:\n"
        "            got = c.readall()\n"
        "            open('got', 'wb').write(got)\n"
        "            c.write(open('answer', 'rb').read())\n"
        "    except OSError as e: open('got', 'w').write(type(e).__name__)\n";
    with_process space_process *p =
        start_process(sb, COMMAND(.argv = LIST("python3", "-Sc", server, address),
                                  .flags = SPACE_COMMAND_DETACH));
    read_until(p, "up\n");
}

static void assert_slow_half_closer_gets_all(space_sandbox *sb, int fd)
{
    ck_assert_int_eq(spc_write_all(fd, noise(2, MIB), MIB), 0);
    ck_assert_int_eq(shutdown(fd, SHUT_WR), 0);
    /* By the end of this, the server has filled every buffer on the way. */
    await_readable(fd);
    ck_assert(has_noise(sb, "got", 2, MIB));
    const uint8_t *expected = noise(1, LARGE);
    uint8_t block[16 * KIB];
    size_t at = 0;
    for (ssize_t n; (n = read(fd, block, sizeof block)); at += (size_t)n) {
        ck_assert(n > 0 && at + (size_t)n <= LARGE && memcmp(block, expected + at, (size_t)n) == 0);
        usleep(1000);
    }
    ck_assert_uint_eq(at, LARGE);
    close(fd);
}

START_TEST(a_large_response_reaches_a_slow_client_that_half_closes)
{
    space_sandbox *sb = small_sandbox();
    put_noise(sb, "answer", 1, LARGE);
    start_collector(sb, "127.0.0.1");
    assert_slow_half_closer_gets_all(sb, connect_port(sb, PORT));
    with_listener space_listener *listener = NULL;
    assert_ok(space_port_listen(sb, PORT, 0, &listener, ERR));
    assert_slow_half_closer_gets_all(sb, connect_listener(listener));

    put_text(sb, "answer", "");
    int fd = connect_port(sb, PORT);
    ck_assert_int_eq(spc_write_all(fd, noise(3, MIB), MIB), 0);
    close(fd);
    assert_soon(has_noise(sb, "got", 3, MIB));
}
END_TEST

static void assert_reset(int fd)
{
    ck_assert_int_eq(TEMP_FAILURE_RETRY(read(fd, &(char){ 0 }, 1)), -1);
    ck_assert_int_eq(errno, ECONNRESET);
    close(fd);
}

/* The reset may come before connect() has returned. */
static void assert_turned_away(const space_listener *listener)
{
    int fd = try_listener(listener);
    if (fd < 0)
        ck_assert_int_eq(errno, ECONNRESET);
    else
        assert_reset(fd);
}

START_TEST(a_token_reaches_only_its_port_until_it_is_revoked)
{
    space_sandbox *sb = small_sandbox();
    int fd;
    assert_fails(SPACE_EREFUSED, space_port_connect(sb, PORT, NULL, &fd, ERR));
    assert_fails(SPACE_EINVAL, space_port_connect(sb, 65536, NULL, &fd, ERR));
    with_listener space_listener *listener = NULL, *second = NULL;
    const char *grant = make_grant(sb, GRANT(.scopes = SPACE_SCOPE_PORT, .port = PORT));
    with_sandbox space_sandbox *lent = open_grant(grant);
    assert_ok(space_port_listen(lent, PORT, 0, &listener, ERR));
    assert_fails(SPACE_EBUSY,
                 space_port_listen(sb, PORT, space_listener_port(listener), &second, ERR));
    assert_turned_away(listener);
    assert_fails(SPACE_EREFUSED, space_listener_wait(listener, NULL, ERR));

    put_text(sb, "answer", "hello");
    start_collector(sb,
                    run_script(sb, "test -e /proc/net/if_inet6")->exit_code ? "0.0.0.0" : "::1");
    auto_free char *token = NULL;
    with_sandbox space_sandbox *bare = NULL;
    assert_ok(space_sandbox_token(lent, 0, NULL, &token, ERR));
    assert_ok(space_sandbox_connect(
        token, OPTS(space_connect_opts, .home = space_manager_home(test_manager())), &bare, ERR));
    shutdown(fd = connect_port(bare, PORT), SHUT_WR);
    ck_assert_str_eq(read_socket(fd, NULL), "hello");
    assert_fails(SPACE_ESCOPE, space_port_connect(bare, PORT + 1, NULL, &fd, ERR));
    with_sandbox space_sandbox *other =
        open_grant(make_grant(sb, GRANT(.scopes = SPACE_SCOPE_FILES_READ)));
    assert_fails(SPACE_ESCOPE, space_port_connect(other, PORT, NULL, &fd, ERR));

    /* Neither end may take a connection that was cut for one that was finished. */
    fd = connect_listener(listener);
    assert_soon_sh(sb, "grep -qs ':1B58 [0-9A-F:]* 01' /proc/net/tcp /proc/net/tcp6");
    revoke_grant(grant);
    assert_reset(fd);
    assert_soon(spc_streq(get_text(sb, "got"), "ConnectionResetError"));
    assert_turned_away(listener);
    assert_fails(SPACE_EREVOKED, space_listener_wait(listener, NULL, ERR));
}
END_TEST

START_TEST(a_listener_carries_many_at_once_and_resumes_the_sandbox)
{
    with_sandbox space_sandbox *sb = lasting_sandbox(NULL);
    put_text(sb, "page", "content");
    start_web_server(sb);
    const char *before = open_descriptors();
    space_listener *listener;
    assert_ok(space_port_listen(sb, WEB_PORT, 0, &listener, ERR));
    int fds[20];
    for (size_t i = 0; i < ARRAY_LEN(fds); i++)
        ck_assert_int_gt(dprintf(fds[i] = connect_listener(listener), "GET /page HTTP/1.0\r\n\r\n"),
                         0);
    for (size_t i = 0; i < ARRAY_LEN(fds); i++)
        assert_contains(read_socket(fds[i], NULL), "content");

    pause_sandbox(sb);
    if (on_containers())
        assert_turned_away(listener);
    else
        ck_assert_str_eq(http_get(connect_listener(listener), "page"), "content");
    assert_state(sb, "running");
    space_listener_free(listener);
    ck_assert_str_eq(open_descriptors(), before);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("port");
    add_test(suite, a_large_response_reaches_a_slow_client_that_half_closes);
    add_test(suite, a_token_reaches_only_its_port_until_it_is_revoked);
    add_test(suite, a_listener_carries_many_at_once_and_resumes_the_sandbox);
    return suite;
}
