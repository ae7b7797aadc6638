/* A sandbox's whole life on KVM. It keeps to one size, since each boot is slow where the host is
 * itself emulated. */
#include <grp.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "support/sandbox.h"

enum { ORDINARY_ID = 60600, LIFETIME_S = 120 };

static void assert_on_kvm(space_sandbox *sb)
{
    const cJSON *about = inspect(sb);
    ck_assert_pstr_eq(spc_json_str(about, "engine"), required_variable("SPACE_TEST_ENGINE"));
    ck_assert_pstr_eq(spc_json_str(about, "isolation"), "hardware");
    assert_contains(host_sh(text("ls -l /proc/%d/fd", vmm_pid(sb))), "kvm-vcpu");
}

static void assert_limited_by_cgroup(space_sandbox *sb)
{
    const cJSON *limits = spc_json_get(inspect(sb), "limits");
    for (const char *const *name = LIST("memory", "cpu", "processes"); *name; name++)
        ck_assert_pstr_eq(spc_json_str(limits, *name), "cgroup");
    const char *values =
        host_sh(text("cd /sys/fs/cgroup$(sed -n s/^0:://p /proc/%d/cgroup) && pwd &&"
                     "cat memory.max cpu.max pids.max",
                     vmm_pid(sb)));
    assert_contains(values, "/libspace-");
    ck_assert_msg(!strstr(values, "max"), "a limit is missing: %s", values);
}

static bool may_make_unified_cgroups(void)
{
    const char *handed_down = host_read("/sys/fs/cgroup/cgroup.subtree_control");
    return geteuid() == 0 && handed_down && strstr(handed_down, "cpu memory pids") &&
           strstr(host_read("/proc/self/cgroup"), "0::/\n");
}

static void live(const space_manager_opts *where)
{
    with_manager space_manager *manager = open_manager(where);
    /* One that can pause is not ephemeral, and must not outlast a failure for long. */
    space_sandbox_opts *opts = small_size(0);
    opts->timers = OPTS(space_timers, .lifetime_s = scaled(LIFETIME_S));
    with_sandbox space_sandbox *sb = create_sandbox(manager, opts), *copy = NULL;
    assert_on_kvm(sb);
    if (may_make_unified_cgroups())
        assert_limited_by_cgroup(sb);
    else
        printf(
            "SKIP the cgroup's limits for user %u: that needs root, in a version 2 root cgroup\n",
            geteuid());
    fflush(stdout);

    assert_sh(sb, "grep -cwE 'vmx|svm' /proc/cpuinfo || :", "0\n");
    assert_ok(space_fs_write(sb, "note", "on disk\n", 8, NULL, NULL, ERR));
    const char *sleeper = sh(sb, "echo in memory >/dev/shm/note; sleep 9999 >&- 2>&- & echo $!");
    const char *look = text("cat note /dev/shm/note; kill -0 %s", sleeper);

    assert_ok(space_sandbox_pause(sb, NULL, ERR));
    ck_assert_pstr_eq(state_of(sb), "paused");
    assert_ok(space_sandbox_resume(sb, 0, NULL, ERR));
    assert_on_kvm(sb);
    assert_sh(sb, look, "on disk\nin memory\n");

    assert_ok(space_sandbox_fork(sb, 1, OPTS(space_fork_opts, .flags = SPACE_FORK_EPHEMERAL), NULL,
                                 &copy, ERR));
    assert_on_kvm(copy);
    assert_sh(copy, look, "on disk\nin memory\n");
    sh(copy, "echo changed | tee note /dev/shm/note");
    assert_sh(sb, look, "on disk\nin memory\n");
    ck_assert_str_ne(sh(sb, "od -N16 /dev/urandom"), sh(copy, "od -N16 /dev/urandom"));

    /* Timers fire and the clock is right, though the guest has moved to a new VMM. */
    int64_t before = spc_unix_ms() / 1000;
    int64_t guests = strtoll(sh(copy, "sleep 1; date +%s"), NULL, 10);
    ck_assert_int_ge(guests, before);
    ck_assert_int_le(guests, spc_unix_ms() / 1000 + 1);
    assert_ok(space_sandbox_destroy(sb, NULL, ERR));
}

START_TEST(root_runs_pauses_and_forks_a_sandbox)
{
    if (geteuid() != 0)
        test_skip("this is not run as root");
    live(NULL);
}
END_TEST

START_TEST(a_member_of_the_kvm_group_does_the_same)
{
    if (geteuid() != 0) {
        live(NULL);
        return;
    }
    struct stat kvm;
    ck_assert_int_eq(stat("/dev/kvm", &kvm), 0);
    if (!(kvm.st_mode & S_IWGRP))
        test_skip("/dev/kvm is closed to its group");
    /* In a short run it starts from the template that root has booted. */
    host_sh(text("cp -RL \"$SPACE_LIBEXEC\" libexec; mkdir cache;"
                 "cp -a \"$SPACE_CACHE\"/{images,kernels%s} cache; chown -R %d:%d .",
                 is_brief() ? ",templates" : "", ORDINARY_ID, ORDINARY_ID));
    ck_assert(setgroups(1, &kvm.st_gid) == 0 && setgid(ORDINARY_ID) == 0 &&
              setuid(ORDINARY_ID) == 0 && prctl(PR_SET_DUMPABLE, 1) == 0);
    live(OPTS(space_manager_opts, .cache = scratch_path("cache"),
              .libexec = scratch_path("libexec")));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("hardware");
    const TTest *tests[] = { root_runs_pauses_and_forks_a_sandbox,
                             a_member_of_the_kvm_group_does_the_same };
    for (size_t i = 0; i < ARRAY_LEN(tests); i++)
        tcase_add_test(scratch_case(suite, tests[i]->name), tests[i]);
    return suite;
}
