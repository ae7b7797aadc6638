/* A process that is killed at each step of a pause, a resume or a fork, and a disk that is full. */
#include <sys/mount.h>
#include <sys/param.h>

#include "base/fs.h"
#include "base/text.h"
#include "support/fuse.h"
#include "support/namespace.h"

enum { STEPS_MAX = 1000, BOOT_EVERY = 32, BRIEF_STRIDE = 24, DATA_SIZE = 16 * KIB };

/* Every sandbox here has saved one version of its data, and then written another. */
enum version { SAVED = 1, LATEST };

static void write_data(space_sandbox *sb, enum version version)
{
    put_noise(sb, "data", version, DATA_SIZE);
}

#define assert_data(sb, version) ck_assert(has_noise(sb, "data", version, DATA_SIZE))

/* Killing */

enum operation { PAUSE, RESUME, FORK };
static const char *const verbs[] = { "pause", "resume", "fork" };

/* These two return whether success was reported, which must then be made good. */
static bool run_in_fused_library(space_sandbox *sb, enum operation operation)
{
    const char *said =
        host_sh(text("status=0; (SPACE_HOME=$PWD/home %s \"$SPACE_TEST_BUILD/bin/space\" %s %s)"
                     " || status=$?; echo status $status",
                     fused(), verbs[operation], space_sandbox_id(sb)));
    ck_assert_msg(strstr(said, "status 0\n") || strstr(said, "status 137\n"), "%s", said);
    return strstr(said, "status 0\n");
}

static bool run_here(space_sandbox *sb, enum operation operation)
{
    with_sandbox space_sandbox *fork = NULL;
    int r = operation == PAUSE    ? space_sandbox_pause(sb, NULL, ERR)
            : operation == RESUME ? space_sandbox_resume(sb, 0, NULL, ERR)
                                  : space_sandbox_fork(sb, 1, NULL, NULL, &fork, ERR);
    assert_fails(r < 0 ? SPACE_ELOST : 0, r);
    return r == 0;
}

/* What the rounds came to. */
struct tally {
    int running, paused, lost, forks;
};

/* A boot takes seconds. So the live disk is searched every time and booted now and then, and the
 * other times the last snapshot is tried. */
static void assert_recoverable(space_sandbox *sb, bool boot)
{
    ck_assert(
        host_holds(text("home/sandboxes/%s", space_sandbox_id(sb)), noise(LATEST, DATA_SIZE), 512));
    if (boot)
        recover_files(sb);
    else
        roll_back(sb, NULL);
    ck_assert(has_noise(sb, "data", LATEST, DATA_SIZE) ||
              (!boot && has_noise(sb, "data", SAVED, DATA_SIZE)));
}

static void check_and_destroy(space_sandbox *sb, struct tally *tally)
{
    const char *cgroups = host_read(text("home/sandboxes/%s/cgroups", space_sandbox_id(sb))) ?: "";
    const char *state = steady_state(sb);
    tally->running += spc_streq(state, "running");
    tally->paused += spc_streq(state, "paused");
    if (spc_streq(state, "lost"))
        assert_recoverable(sb, tally->lost++ % BOOT_EVERY == 0);
    else
        assert_data(sb, LATEST);
    destroy_sandbox(sb);
    for (char *rest = repeated(cgroups, 1), *path; (path = strsep(&rest, "\n"));)
        ck_assert_msg(access(path, F_OK) < 0, "left: %s", path);
}

/* Returns how many there were. */
static int check_and_destroy_forks(struct tally *tally)
{
    const cJSON *forks = list_sandboxes(test_manager());
    ck_assert_int_le(cJSON_GetArraySize(forks), 1);
    if (!forks->child)
        return 0;
    with_sandbox space_sandbox *fork =
        open_sandbox(test_manager(), spc_json_str(forks->child, "id"));
    check_and_destroy(fork, tally);
    tally->forks++;
    return 1;
}

static void await_workers_end(void)
{
    assert_soon(count_processes() == 1);
}

static void assert_only_the_start_is_left(void)
{
    await_workers_end();
    collect("packs");
    ck_assert_pstr_eq(ask_catalog("SELECT count(*) || max(coalesce(name, kind)) FROM snapshots"),
                      "1start");
    ck_assert_ptr_null(ask_catalog("SELECT id FROM sandboxes"));
    ck_assert_uint_eq(count_entries("home/sandboxes"), 0);
    ck_assert_uint_eq(count_entries("home/packs"), 1);
    ck_assert_uint_eq(count_entries("home/templates"), 1);
}

struct sweep {
    enum operation operation;
    space_manager *fused; /* if it is the workers that are killed */
    struct fuse *fuse;
    int steps[CALL_KINDS]; /* the most that any round has taken */
    struct tally tally;
};

static space_sandbox *prepare(const struct sweep *sweep)
{
    space_sandbox *sb = create_sandbox(sweep->fused ?: test_manager(),
                                       OPTS(space_sandbox_opts, .snapshot = "start"));
    write_data(sb, LATEST);
    if (sweep->operation == RESUME) {
        pause_sandbox(sb);
        await_workers_end();
    } else if (sweep->fused) {
        /* What a guest has not flushed is lost with it, as in a power cut. */
        ck_assert_int_eq(run_command(sb, COMMAND(.argv = LIST("sync")))->exit_code, 0);
    }
    return sb;
}

static void kill_at(struct sweep *sweep, enum call call, int nth)
{
    struct fuse *fuse = sweep->fuse;
    with_sandbox space_sandbox *sb = prepare(sweep);
    leave_note(text("the last kill was at %s number %d", call_name(call), nth));
    light(fuse, KILLS, call, nth);
    bool done =
        sweep->fused ? run_here(sb, sweep->operation) : run_in_fused_library(sb, sweep->operation);
    if (sweep->fused && sweep->operation == PAUSE)
        await_workers_end();
    bool killed = !put_out(fuse);
    assert_soon(!killed || process_has_ended(fuse->victim));
    ck_assert(done || killed);
    for (int i = 0; i < CALL_KINDS; i++)
        sweep->steps[i] = MAX(sweep->steps[i], fuse->seen[i]);

    if (done && sweep->operation == PAUSE)
        assert_state(sb, "paused");
    check_and_destroy(sb, &sweep->tally);
    int forks = check_and_destroy_forks(&sweep->tally);
    /* Only a library that is killed itself can leave a fork that it did not report. */
    if (done || sweep->fused)
        ck_assert_int_eq(forks, done && sweep->operation == FORK);
    assert_only_the_start_is_left();
}

enum victim { LIBRARY, WORKER };

static struct tally kill_at_every_step(enum victim victim, enum operation operation)
{
    with_manager space_manager *fused = victim == WORKER ? open_manager_of_fused_workers(0) : NULL;
    struct sweep sweep = { .operation = operation, .fused = fused, .fuse = make_fuse() };
    with_sandbox space_sandbox *first = lasting_sandbox(NULL);
    write_data(first, SAVED);
    take_snapshot(first, "start");
    destroy_sandbox(first);

    kill_at(&sweep, 0, 0);
    sweep.tally = (struct tally){ 0 };
    for (enum call call = 0; call <= LAST_TO_KILL; call++) {
        for (int nth = 1; nth <= sweep.steps[call]; nth++) {
            ck_assert_int_lt(nth, STEPS_MAX);
            if (!is_brief() || nth % BRIEF_STRIDE == 1 || nth == sweep.steps[call])
                kill_at(&sweep, call, nth);
        }
    }
    assert_ok(space_snapshot_remove(test_manager(), "start", ERR));
    collect("templates");
    assert_home_is_empty();
    return sweep.tally;
}

/* The tallies show that kills fell on both sides of the commit. */

static void kill_library_in_pause(void)
{
    struct tally tally = kill_at_every_step(LIBRARY, PAUSE);
    ck_assert(tally.running > 0 && tally.paused > 0 && !tally.lost);
}

static void kill_library_in_resume(void)
{
    struct tally tally = kill_at_every_step(LIBRARY, RESUME);
    /* A worker gives up a start that nobody waits for, so it seldom gets as far as its commit. */
    ck_assert(tally.paused > 0 && !tally.lost);
}

static void kill_library_in_fork(void)
{
    struct tally tally = kill_at_every_step(LIBRARY, FORK);
    ck_assert(tally.forks > 0 && tally.running > 2 * tally.forks && !tally.lost);
}

static void kill_worker_in_pause(void)
{
    struct tally tally = kill_at_every_step(WORKER, PAUSE);
    ck_assert(tally.lost > 0 && tally.paused > 0);
}

static void kill_worker_in_resume(void)
{
    struct tally tally = kill_at_every_step(WORKER, RESUME);
    ck_assert(tally.paused > 0 && tally.lost > 0);
}

static void kill_worker_in_fork(void)
{
    struct tally tally = kill_at_every_step(WORKER, FORK);
    ck_assert(tally.lost > 0 && tally.running > 2 * tally.forks);
}

/* The library's steps, and those of a fork, are the same on every engine. */
static void run_unless_brief(void (*sweep)(void))
{
    if (is_brief())
        test_skip("make test runs it in containers, and make test-slow in VMs");
    run_in_namespaces(sweep);
}

START_TEST(the_library_is_killed_at_every_step_of_a_pause)
{
    run_unless_brief(kill_library_in_pause);
}
END_TEST

START_TEST(the_library_is_killed_at_every_step_of_a_resume)
{
    run_unless_brief(kill_library_in_resume);
}
END_TEST

START_TEST(the_library_is_killed_at_every_step_of_a_fork)
{
    run_unless_brief(kill_library_in_fork);
}
END_TEST

START_TEST(the_worker_is_killed_at_every_step_of_a_pause)
{
    run_in_namespaces(kill_worker_in_pause);
}
END_TEST

START_TEST(the_worker_is_killed_at_every_step_of_a_resume)
{
    run_in_namespaces(kill_worker_in_resume);
}
END_TEST

START_TEST(the_worker_is_killed_at_every_step_of_a_fork)
{
    run_unless_brief(kill_worker_in_fork);
}
END_TEST

/* A full disk */

/* Templates are large and never change, so they stay on the real disk. */
static void put_home_on_a_small_disk(void)
{
    with_manager space_manager *manager =
        open_manager(OPTS(space_manager_opts, .home = scratch_path("roomy")));
    space_sandbox_free(create_sandbox(manager, small_size(SPACE_SANDBOX_EPHEMERAL)));
    host_sh("mkdir home");
    ck_assert_int_eq(mount("tmpfs", "home", "tmpfs", 0, "size=32m,mode=700"), 0);
    host_sh("mkdir home/templates");
    ck_assert_int_eq(mount("roomy/templates", "home/templates", NULL, MS_BIND, NULL), 0);
}

static void leave_room(int64_t bytes)
{
    static const char block[64 * KIB];
    auto_close int fd = open("home/ballast", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    for (int i = 0; i < 1024 && write(fd, block, sizeof block) > 0; i++)
        continue;
    ck_assert_int_eq(errno, ENOSPC);
    ck_assert_int_eq(ftruncate(fd, lseek(fd, 0, SEEK_END) - bytes), 0);
}

static void make_room(void)
{
    ck_assert_int_eq(unlink("home/ballast"), 0);
}

static int try_pause(space_sandbox *sb)
{
    return space_sandbox_pause(sb, NULL, ERR);
}

static int try_snapshot(space_sandbox *sb)
{
    return space_sandbox_snapshot(sb, NULL, NULL, NULL, ERR);
}

static int try_resume(space_sandbox *sb)
{
    return space_sandbox_resume(sb, 0, NULL, ERR);
}

static int try_fork(space_sandbox *sb)
{
    with_sandbox space_sandbox *fork = NULL;
    int r = space_sandbox_fork(sb, 1, NULL, NULL, &fork, ERR);
    if (fork)
        assert_data(fork, LATEST);
    return r;
}

static int (*const attempts[])(space_sandbox *) = { try_pause, try_snapshot, try_resume, try_fork };
static int (*attempt)(space_sandbox *);

/* With a little more room each time, so that each write has its turn to fail. */
static void attempt_with_ever_more_room(void)
{
    put_home_on_a_small_disk();
    with_sandbox space_sandbox *sb = lasting_sandbox(NULL);
    write_data(sb, SAVED);
    take_snapshot(sb, "last");
    write_data(sb, LATEST);
    sh(sb, "sync");
    if (attempt == try_resume)
        pause_sandbox(sb);

    for (int64_t room = 0;; room += room / 4 + 8 * KIB) {
        leave_room(room);
        int r = attempt(sb);
        assert_fails(r == 0 && room ? 0 : SPACE_ENOSPC, r);
        if (r == 0)
            break;
        assert_contains(last_message(), "host");
        if (attempt != try_resume) {
            assert_state(sb, "running");
            assert_data(sb, LATEST);
        }
        make_room();
        assert_state(sb, attempt == try_resume ? "paused" : "running");
        ck_assert_int_eq(cJSON_GetArraySize(list_sandboxes(test_manager())), 1);
        ck_assert_int_eq(cJSON_GetArraySize(list_snapshots(NULL)), 1);
    }
    make_room();
    assert_data(sb, LATEST);
    roll_back(sb, "last");
    assert_data(sb, SAVED);

    /* Destroying is how room is made, so it must need none. */
    leave_room(0);
    for (const cJSON *each = list_sandboxes(test_manager())->child; each; each = each->next) {
        with_sandbox space_sandbox *doomed = open_sandbox(test_manager(), spc_json_str(each, "id"));
        destroy_sandbox(doomed);
    }
    for (const cJSON *each = list_snapshots(NULL)->child; each; each = each->next)
        assert_ok(space_snapshot_remove(test_manager(), spc_json_str(each, "id"), ERR));
    await_workers_end();
    collect("packs");
    ck_assert_uint_eq(count_entries("home/packs") + count_entries("home/sandboxes"), 0);
}

START_TEST(a_full_disk_gives_an_error_and_changes_nothing)
{
    attempt = attempts[_i];
    run_in_namespaces(attempt_with_ever_more_room);
}
END_TEST

/* A pause begins by flushing the guest's own cache, and that needs room as well. */
static void pause_with_unflushed_data(void)
{
    put_home_on_a_small_disk();
    with_sandbox space_sandbox *sb = lasting_sandbox(NULL);
    put_noise(sb, "data", LATEST, 2 * MIB);
    leave_room(0);
    assert_fails(SPACE_ENOSPC, try_pause(sb));
    assert_state(sb, "running");
    make_room();
    put_text(sb, "note", "still writable");
    pause_sandbox(sb);
    sh(sb, DROP_CACHES);
    ck_assert(has_noise(sb, "data", LATEST, 2 * MIB));
    destroy_sandbox(sb);
}

START_TEST(a_full_disk_loses_nothing_that_the_guest_had_yet_to_flush)
{
    run_in_namespaces(pause_with_unflushed_data);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("crash");
    add_slow_test(suite, the_library_is_killed_at_every_step_of_a_pause);
    add_slow_test(suite, the_library_is_killed_at_every_step_of_a_resume);
    add_slow_test(suite, the_library_is_killed_at_every_step_of_a_fork);
    add_slow_test(suite, the_worker_is_killed_at_every_step_of_a_pause);
    add_slow_test(suite, the_worker_is_killed_at_every_step_of_a_resume);
    add_slow_test(suite, the_worker_is_killed_at_every_step_of_a_fork);
    add_loop_test(suite, a_full_disk_gives_an_error_and_changes_nothing, ARRAY_LEN(attempts));
    add_test(suite, a_full_disk_loses_nothing_that_the_guest_had_yet_to_flush);
    return suite;
}
