/* What is left when a process dies or a call is given up. */
#include <fcntl.h>
#include <fts.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/buf.h"
#include "base/fs.h"
#include "base/text.h"
#include "manager/process.h"
#include "support/namespace.h"
#include "support/sandbox.h"

/* What a sandbox has on the host while it runs. */
struct footprint {
    const char *id, *cgroups;
    pid_t worker, vmm;
};

static struct footprint footprint_of(space_sandbox *sb)
{
    const char *id = text("%s", space_sandbox_id(sb));
    return (struct footprint){ .id = id,
                               .cgroups = host_read(text("home/sandboxes/%s/cgroups", id)) ?: "",
                               .worker = worker_pid(sb),
                               .vmm = vmm_pid(sb) };
}

static bool any_exists(const char *paths)
{
    for (char *rest = repeated(paths, 1), *path; (path = strsep(&rest, "\n"));)
        if (access(path, F_OK) == 0)
            return true;
    return false;
}

/* Looks at the host alone, since a call to the library might do the clearing up. */
static void assert_no_trace(const struct footprint *was)
{
    assert_soon(process_has_ended(was->worker) && process_has_ended(was->vmm));
    assert_soon(!any_exists(text("home/sandboxes/%s\n%s", was->id, was->cgroups)));
}

static void assert_destroy_clears_up(space_sandbox *sb, const struct footprint *was)
{
    space_sandbox *again;
    assert_ok(space_sandbox_destroy(sb, NULL, ERR));
    assert_no_trace(was);
    assert_fails(SPACE_ENOSANDBOX, space_sandbox_open(test_manager(), was->id, &again, ERR));
}

static void kill_child(pid_t child)
{
    ck_assert_int_eq(kill(child, SIGKILL), 0);
    ck_assert_int_eq(waitpid(child, NULL, 0), child);
}

/* The creator */

static void nap(void *unused)
{
    (void)unused;
    sleep((unsigned)(3 * PATIENCE_MS / 1000));
}

struct creator {
    uint32_t flags;
    bool forks, execs;
};

static void create_and_stay(void *argument)
{
    const struct creator *creator = argument;
    space_sandbox *sb = create_sandbox(open_manager(NULL), default_size(creator->flags));
    sh(sb, "echo kept >note; sleep 1001 &");
    start_process(sb, COMMAND(.argv = LIST("sleep", "1002")));
    if (creator->forks)
        start_child(nap, NULL);
    ck_assert_int_eq(spc_store_file(spc_open_dir(AT_FDCWD, "."), "id", space_sandbox_id(sb),
                                    strlen(space_sandbox_id(sb)), false),
                     0);
    assert_soon(!creator->execs || access("exec", F_OK) == 0);
    if (creator->execs)
        execlp("sleep", "sleep", "60", NULL);
    nap(NULL);
}

static space_sandbox *await_creation(void)
{
    assert_soon(host_read("id"));
    return open_sandbox(test_manager(), host_read("id"));
}

START_TEST(a_sandbox_reopens_after_its_creator_is_killed)
{
    pid_t creator = start_child(create_and_stay, &(struct creator){ 0 });
    space_sandbox_free(await_creation());
    kill_child(creator);

    with_sandbox space_sandbox *sb = await_creation();
    ck_assert_str_eq(state_of(sb), "running");
    assert_soon_sh(sb, "! pgrep -f 'sleep 100[2]'");
    assert_sh(sb, "cat note; pgrep -cf 'sleep 100[1]'", "kept\n1\n");
    struct footprint was = footprint_of(sb);
    assert_destroy_clears_up(sb, &was);
}
END_TEST

static struct creator ephemeral_creators[] = {
    { SPACE_SANDBOX_EPHEMERAL, .forks = true },
    { SPACE_SANDBOX_EPHEMERAL, .execs = true },
};

START_TEST(an_ephemeral_sandbox_dies_with_its_creator)
{
    pid_t creator = start_child(create_and_stay, &ephemeral_creators[_i]);
    space_sandbox_free(await_creation()); /* not the creating handle */
    with_sandbox space_sandbox *sb = await_creation();
    assert_works(sb);
    struct footprint was = footprint_of(sb);
    if (ephemeral_creators[_i].execs)
        host_write("exec", "", 0);
    else
        kill_child(creator);
    assert_no_trace(&was);
    ck_assert_int_eq(cJSON_GetArraySize(list_sandboxes(test_manager())), 0);
}
END_TEST

/* The worker and the VMM */

static pid_t (*const victims[])(space_sandbox *) = { worker_pid, vmm_pid };

START_TEST(a_killed_worker_or_vmm_is_reported_lost)
{
    space_sandbox *neighbour = default_sandbox();
    with_sandbox space_sandbox *sb = create_sandbox(test_manager(), default_size(0));
    with_process space_process *p = start_process(sb, COMMAND(.argv = LIST("sleep", "999")));
    struct footprint was = footprint_of(sb);
    ck_assert_int_eq(kill(victims[_i](sb), SIGKILL), 0);
    assert_soon(process_has_ended(was.worker) && process_has_ended(was.vmm));

    space_result *result;
    assert_fails(SPACE_ELOST, space_process_wait(p, NULL, &result, ERR));
    assert_fails(SPACE_ELOST, space_sandbox_run(sb, COMMAND(.shell = ":"), NULL, &result, ERR));
    with_sandbox space_sandbox *reopened = open_sandbox(test_manager(), was.id);
    const cJSON *record = inspect(reopened);
    ck_assert_pstr_eq(spc_json_str(record, "state"), "lost");
    assert_contains(spc_json_str(record, "reason"), "killed");
    ck_assert(!spc_json_get(record, "worker_pid") && !spc_json_get(record, "vmm_pid"));
    assert_destroy_clears_up(reopened, &was);
    assert_works(neighbour);
}
END_TEST

START_TEST(a_stopped_worker_or_vmm_can_be_destroyed)
{
    with_sandbox space_sandbox *sb = create_sandbox(test_manager(), default_size(0));
    struct footprint was = footprint_of(sb);
    ck_assert_int_eq(kill(victims[_i](sb), SIGSTOP), 0);
    assert_destroy_clears_up(sb, &was);
}
END_TEST

START_TEST(a_command_whose_connection_is_cut_is_not_awaited_for_ever)
{
    with_sandbox space_sandbox *sb =
        create_sandbox(test_manager(), small_size(SPACE_SANDBOX_EPHEMERAL));
    with_process space_process *process = start_process(sb, COMMAND(.shell = "sleep 999"));
    sb->stall_ms = 300;
    ck_assert_int_eq(shutdown(process->request.link.fd, SHUT_RDWR), 0);
    with_wait space_wait *wait = new_wait(PATIENCE_MS);
    assert_fails(SPACE_EUNKNOWN, space_process_wait(process, wait, &(space_result *){ NULL }, ERR));
    sb->stall_ms = PATIENCE_MS;
    assert_sh(sb, "echo alive", "alive\n");
}
END_TEST

START_TEST(a_guest_that_crashes_is_reported_lost)
{
    skip_on_containers("has no kernel of its own to crash");
    with_sandbox space_sandbox *sb = create_sandbox(test_manager(), default_size(0));
    struct footprint was = footprint_of(sb);
    space_result *result;
    const space_command *crash = COMMAND(.shell = "echo c >/proc/sysrq-trigger");
    with_wait space_wait *wait = new_wait(PATIENCE_MS);
    assert_fails(SPACE_ELOST, space_sandbox_run(sb, crash, wait, &result, ERR));
    assert_destroy_clears_up(sb, &was);
}
END_TEST

/* In namespaces of our own */

static void record_signals(void *ready)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    ck_assert_int_eq(write(*(int *)ready, "!", 1), 1);
    nap(NULL);
}

static void start_stranger_as(pid_t pid)
{
    int ready[2];
    ck_assert_int_eq(pipe(ready), 0);
    assert_soon(access(text("/proc/%d", pid), F_OK) < 0);
    ck_assert_int_eq(spc_write_text(AT_FDCWD, "/proc/sys/kernel/ns_last_pid", text("%d", pid - 1)),
                     0);
    pid_t stranger = start_child(record_signals, &ready[1]);
    ck_assert_int_eq(stranger, pid);
    await_readable(ready[0]);
}

static void assert_never_signalled(pid_t stranger)
{
    assert_soon(spc_streq(process_status(stranger, "State"), "S (sleeping)"));
    ck_assert_pstr_eq(process_status(stranger, "ShdPnd"), "0000000000000000");
    ck_assert_pstr_eq(process_status(stranger, "SigPnd"), "0000000000000000");
}

static void reuse_process_ids(void)
{
    with_sandbox space_sandbox *sb = create_sandbox(test_manager(), default_size(0));
    struct footprint was = footprint_of(sb);
    ck_assert_int_eq(kill(was.worker, SIGKILL), 0);
    start_stranger_as(was.worker);
    start_stranger_as(was.vmm);

    /* The catalog still says that it runs, under these numbers. */
    assert_ok(space_sandbox_destroy(sb, NULL, ERR));
    assert_never_signalled(was.worker);
    assert_never_signalled(was.vmm);
    ck_assert(!any_exists(text("home/sandboxes/%s\n%s", was.id, was.cgroups)));
}

START_TEST(a_stranger_with_a_reused_process_id_gets_no_signal)
{
    if (access("/proc/sys/kernel/ns_last_pid", F_OK) < 0)
        test_skip("this kernel has no ns_last_pid");
    run_in_namespaces(reuse_process_ids);
}
END_TEST

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* Links are not followed, since those in an image lead to the host's /run. */
static const char *files_below(const char *path)
{
    auto_buf struct spc_buf all = { 0 };
    FTS *tree =
        fts_open((char *[]){ repeated(path, 1), NULL }, FTS_PHYSICAL | FTS_NOCHDIR, by_name);
    ck_assert_ptr_nonnull(tree);
    bool ok = true;
    for (FTSENT *entry; (entry = fts_read(tree));) {
        if (entry->fts_level > 0 && entry->fts_info != FTS_DP)
            ok &= spc_buf_append(&all, entry->fts_path, entry->fts_pathlen) &&
                  spc_buf_append(&all, "\n", 1);
    }
    fts_close(tree);
    ck_assert(ok && spc_buf_append(&all, "", 1));
    return text("%s", (const char *)all.data);
}

/* All that a sandbox could leave behind, once no process but this one is left. */
static const char *inventory(void)
{
    assert_soon(count_processes() == 1);
    return text("%s%s%s", open_descriptors(), files_below("."), host_read("/proc/self/mountinfo"));
}

/* It is too long for Check to print, so a failure gives the place where the two part. */
static void assert_inventory_is(const char *before)
{
    const char *now = inventory();
    size_t line = 0, at = 0;
    for (; now[at] && now[at] == before[at]; at++)
        line = now[at] == '\n' ? at + 1 : line;
    ck_assert_msg(now[at] == before[at], "there was\n%.300s\nand there is\n%.300s", before + line,
                  now + line);
}

static const char *first_inventory(void)
{
    /* A helper's temporary files would land here too. The first create pins the template. */
    ck_assert_int_eq(setenv("TMPDIR", scratch_path(""), true), 0);
    space_sandbox_free(create_sandbox(test_manager(), default_size(SPACE_SANDBOX_EPHEMERAL)));
    return inventory();
}

static void create_and_destroy_200_times(void)
{
    const char *before = first_inventory();
    for (int i = 0; i < 200; i++) {
        space_sandbox *sb =
            create_sandbox(test_manager(), default_size(i % 2 ? SPACE_SANDBOX_EPHEMERAL : 0));
        struct footprint was = footprint_of(sb);
        if (i % 20 < 2)
            sh(sb, "echo data >file; sleep 999 &");
        if (i % 2 == 0)
            assert_ok(space_sandbox_destroy(sb, NULL, ERR));
        space_sandbox_free(sb);
        ck_assert(!any_exists(text("home/sandboxes/%s\n%s", was.id, was.cgroups)));
    }
    assert_inventory_is(before);
    ck_assert_int_eq(cJSON_GetArraySize(list_sandboxes(test_manager())), 0);
}

START_TEST(two_hundred_rounds_leave_nothing_behind)
{
    run_in_namespaces(create_and_destroy_200_times);
}
END_TEST

static void give_up_ever_later(void)
{
    const char *before = first_inventory();
    space_sandbox *sb = NULL;
    for (int64_t ms = 0; !sb; ms += ms / 4 + 1) {
        ck_assert_int_lt(ms, PATIENCE_MS);
        with_wait space_wait *wait = new_wait(ms);
        int r = space_sandbox_create(test_manager(), default_size(0), wait, &sb, ERR);
        assert_fails(sb && ms ? 0 : SPACE_ETIMEDOUT, r);
        space_wait_free(take_ptr(&wait));
        if (!sb)
            assert_inventory_is(before);
    }
    ck_assert_int_eq(cJSON_GetArraySize(list_sandboxes(test_manager())), 1);
    assert_destroy_clears_up(sb, (struct footprint[]){ footprint_of(sb) });
}

START_TEST(a_create_that_times_out_at_any_point_leaves_nothing)
{
    run_in_namespaces(give_up_ever_later);
}
END_TEST

static const char *booting_cgroups;

/* The VMM is the one process here with a PID namespace of its own, and so with two IDs. */
static bool find_booting_vmm(void)
{
    auto_closedir DIR *proc = opendir("/proc");
    uint64_t pid;
    for (struct dirent *entry; proc && (entry = spc_next_entry(proc));)
        if (spc_parse_uint(entry->d_name, INT32_MAX, &pid) &&
            strchr(process_status((pid_t)pid, "NSpid") ?: "", '\t') &&
            spc_streq(process_status((pid_t)pid, "NoNewPrivs"), "1") &&
            strcmp(process_status((pid_t)pid, "Threads") ?: "1", "1") != 0)
            return (booting_cgroups = host_read(text("/proc/%d/cgroup", (pid_t)pid)));
    return false;
}

static void cancel_during_boot(const char *line, void *wait)
{
    ck_assert(*line && spc_is_printable(line));
    assert_soon(booting_cgroups || find_booting_vmm());
    space_wait_cancel(wait);
}

static int cgroups_called(const char *name)
{
    int count = 0;
    FTS *tree = fts_open((char *[]){ repeated("/sys/fs/cgroup", 1), NULL },
                         FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT, NULL);
    ck_assert_ptr_nonnull(tree);
    for (FTSENT *entry; (entry = fts_read(tree));)
        count += spc_streq(entry->fts_name, name);
    fts_close(tree);
    return count;
}

static void cancel_a_first_boot(void)
{
    space_wait *wait = new_wait(SPACE_FOREVER);
    space_manager *manager =
        open_manager(OPTS(space_manager_opts, .progress = cancel_during_boot, .userdata = wait));
    space_sandbox *sb = NULL;
    const char *before = first_inventory();

    /* No boot of this size ever finishes, so none is cached. */
    space_sandbox_opts *opts = small_size(0);
    opts->memory_mib += 8;
    assert_fails(SPACE_ECANCELED, space_sandbox_create(manager, opts, wait, &sb, ERR));
    ck_assert_ptr_null(sb);
    assert_inventory_is(before);
    ck_assert_int_eq(cJSON_GetArraySize(list_sandboxes(manager)), 0);
    ck_assert_ptr_nonnull(booting_cgroups);
    const char *cgroup = strstr(booting_cgroups, "/libspace-");
    if (cgroup)
        ck_assert_int_eq(cgroups_called(text("%.*s", (int)strcspn(cgroup + 1, "\n"), cgroup + 1)),
                         0);
}

START_TEST(a_cancelled_first_boot_leaves_nothing)
{
    skip_on_containers("boots no template");
    run_in_namespaces(cancel_a_first_boot);
}
END_TEST

/* A host that lacks something */

START_TEST(a_create_that_is_refused_leaves_nothing)
{
    const struct {
        int code;
        const space_sandbox_opts *opts;
    } cases[] = {
        { SPACE_ENOENT, OPTS(space_sandbox_opts, .image = "no-such-image") },
        { SPACE_EINVAL, OPTS(space_sandbox_opts, .memory_mib = 127) },
        { SPACE_ELIMIT, OPTS(space_sandbox_opts, .cpus = 33) },
        { SPACE_EINVAL, OPTS(space_sandbox_opts, .flags = 1U << 31) },
        { SPACE_EINVAL, OPTS(space_sandbox_opts, .engine = "no-such-engine") },
    };
    space_sandbox *sb;
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        assert_fails(cases[i].code,
                     space_sandbox_create(test_manager(), cases[i].opts, NULL, &sb, ERR));
    ck_assert_str_eq(files_below("home/sandboxes"), "");
    assert_fails(SPACE_ENOSANDBOX, space_sandbox_open(test_manager(), "../..", &sb, ERR));
}
END_TEST

/* The one check that failed, or NULL. */
static const cJSON *failed_check(const space_manager_opts *opts)
{
    char *json;
    assert_ok(space_doctor(opts, NULL, &json, ERR));
    const cJSON *report = parse_json(keep(json)), *check, *failed = NULL;
    cJSON_ArrayForEach (check, spc_json_get(report, "checks")) {
        const char *status = spc_json_str(check, "status");
        ck_assert_msg(spc_streq(status, "ok") == !spc_json_str(check, "fix"), "%s", json);
        if (spc_streq(status, "failed")) {
            ck_assert_msg(!failed, "%s", json);
            failed = check;
        }
    }
    ck_assert_msg(spc_json_true(report, "ok") == !failed, "%s", json);
    return failed;
}

START_TEST(doctor_names_a_missing_qemu_and_its_fix)
{
    skip_unless_qemu();
    space_manager_opts *opts = OPTS(space_manager_opts, .home = scratch_path("home"));
    ck_assert_ptr_null(failed_check(opts));
    opts->qemu = scratch_path("no-qemu");
    const cJSON *check = failed_check(opts);
    ck_assert_pstr_eq(spc_json_str(check, "name"), "qemu");
    assert_contains(spc_json_str(check, "detail"), opts->qemu);
    assert_contains(spc_json_str(check, "fix"), "qemu-system-x86");
    ck_assert_str_eq(files_below("."), "");

    with_manager space_manager *manager = open_manager(opts);
    space_sandbox *sb;
    assert_fails(SPACE_ENOTSUP, space_sandbox_create(manager, default_size(0), NULL, &sb, ERR));
    assert_contains(last_message(), opts->qemu);
}
END_TEST

START_TEST(doctor_names_missing_helpers)
{
    const cJSON *check = failed_check(OPTS(space_manager_opts, .libexec = scratch_path("")));
    assert_contains(spc_json_str(check, "detail"), "space-worker");
    assert_contains(spc_json_str(check, "fix"), "make install");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("recovery");
    add_test(suite, a_sandbox_reopens_after_its_creator_is_killed);
    add_loop_test(suite, an_ephemeral_sandbox_dies_with_its_creator, ARRAY_LEN(ephemeral_creators));
    add_loop_test(suite, a_killed_worker_or_vmm_is_reported_lost, ARRAY_LEN(victims));
    add_loop_test(suite, a_stopped_worker_or_vmm_can_be_destroyed, ARRAY_LEN(victims));
    add_test(suite, a_command_whose_connection_is_cut_is_not_awaited_for_ever);
    add_test(suite, a_guest_that_crashes_is_reported_lost);
    add_test(suite, a_stranger_with_a_reused_process_id_gets_no_signal);
    add_slow_test(suite, two_hundred_rounds_leave_nothing_behind);
    add_test(suite, a_create_that_times_out_at_any_point_leaves_nothing);
    add_test(suite, a_cancelled_first_boot_leaves_nothing);
    add_test(suite, a_create_that_is_refused_leaves_nothing);
    add_test(suite, doctor_names_a_missing_qemu_and_its_fix);
    add_test(suite, doctor_names_missing_helpers);
    return suite;
}
