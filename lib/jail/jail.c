#include "jail/jail.h"

#include <grp.h>
#include <linux/sched.h>
#include <sodium.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/fs.h"
#include "base/furnish.h"
#include "base/spawn.h"
#include "base/text.h"
#include "wire/reply.h"

enum { VMM_OPEN_FILES = 256, WORKLOAD_OPEN_FILES = 16384, SETUP_WAIT_MS = 30000 };

/* Thread stacks and malloc arenas count towards RLIMIT_DATA without being used. */
#define DATA_HEADROOM (INT64_C(2) << 30)

static int set_limits(const struct jail_spec *spec, const struct cgroups *cgroups)
{
    /* Programs that reserve far more than they use are ordinary, so a workload is spared if it can
     * be. */
    bool spared = spec->ids && cgroups->enforced[MEMORY];
    const struct {
        int resource;
        int64_t value;
    } limits[] = {
        { RLIMIT_CORE, 0 },
        { RLIMIT_NOFILE, spec->ids ? WORKLOAD_OPEN_FILES : spec->open_files ?: VMM_OPEN_FILES },
        { RLIMIT_FSIZE, spec->file_bytes },
        { RLIMIT_DATA, spared ? -1 : spec->limits.memory_bytes + (spec->ids ? 0 : DATA_HEADROOM) },
        { RLIMIT_NPROC, spec->limits.processes }, /* counted for each user namespace */
    };
    for (size_t i = 0; i < ARRAY_LEN(limits); i++) {
        struct rlimit limit;
        if (getrlimit(limits[i].resource, &limit) < 0)
            return -1;
        if (limit.rlim_max > (rlim_t)limits[i].value)
            limit.rlim_max = (rlim_t)limits[i].value;
        limit.rlim_cur = limit.rlim_max;
        if (setrlimit(limits[i].resource, &limit) < 0)
            return -1;
    }
    return 0;
}

/* What root needs for its files, processes and low ports, all within its own namespaces. */
static int keep_owners_powers(void)
{
    static const cap_value_t kept[] = {
        CAP_CHOWN,  CAP_DAC_OVERRIDE, CAP_FOWNER,           CAP_FSETID,    CAP_KILL,
        CAP_SETGID, CAP_SETUID,       CAP_NET_BIND_SERVICE, CAP_SYS_CHROOT
    };
    uint64_t mask = 0;
    for (size_t i = 0; i < ARRAY_LEN(kept); i++)
        mask |= UINT64_C(1) << kept[i];
    /* At exec, root gets just what is left in the bounding set. */
    for (cap_value_t capability = 0; capability < cap_max_bits(); capability++)
        if (!(mask >> capability & 1) && cap_drop_bound(capability) < 0)
            return -1;
    return 0;
}

static int arrange_fds(const struct jail_spec *spec, const struct cgroups *cgroups,
                       const struct root *root, int null)
{
    int fds[SPC_SPAWN_MAX_FDS];
    for (size_t i = 0; i < spec->fd_count; i++)
        fds[i] = spec->fds[i] >= 0 ? spec->fds[i] : null;
    if (spec->root.is_container && cgroups->oom_events >= 0)
        fds[spec->fd_count - 1] = cgroups->oom_events;
    size_t count = spec->fd_count;
    for (size_t i = 0; spec->root.is_container && i < OVERLAY_LAYERS; i++)
        fds[count++] = root->layers[i];
    return spc_child_arrange_fds(fds, count);
}

/* The steps of the new process. Returns only if one fails, or there is nothing to run. */
static int enter(const struct jail_spec *spec, const struct ids *who, const struct cgroups *cgroups,
                 struct root *root, int parent, space_error **err)
{
    char go;
    int r;
    if (cgroups_join(cgroups) < 0)
        return spc_fail_errno(err, "join the cgroups");
    if (read(parent, &go, 1) != 1)
        return spc_fail(err, SPACE_ECANCELED, "cancelled");

    /* The files are opened while we are still the user who can reach them. */
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if ((r = root_gather(root, err)) < 0)
        return r;
    /* Not libc's, which would wait for any thread that it remembers from before the clone. */
    if ((who->foreign && syscall(SYS_setgroups, 0, NULL) < 0) ||
        syscall(SYS_setresgid, who->inner, who->inner, who->inner) < 0 ||
        syscall(SYS_setresuid, who->inner, who->inner, who->inner) < 0)
        return spc_fail_errno(err, "change user");
    if ((r = root_enter(root, err)) < 0)
        return r;
    const char *hostname = spec->hostname ?: "jail";
    if (sethostname(hostname, strlen(hostname)) < 0 ||
        (spec->root.is_container && spc_bring_up_loopback() < 0))
        return spc_fail_errno(err, "set up its network");
    if (setsid() < 0 || arrange_fds(spec, cgroups, root, null) < 0)
        return spc_fail_errno(err, "arrange descriptors");
    if ((spec->ids ? keep_owners_powers() : cap_set_mode(CAP_MODE_NOPRIV)) < 0)
        return spc_fail_errno(err, "drop capabilities");

    /* After the change of user, which clears it; and the worker may have died already. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || poll(&(struct pollfd){ .fd = parent }, 1, 0) != 0)
        return spc_fail(err, SPACE_ECANCELED, "cancelled");
    if (spec->small_pages)
        prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    spc_child_reset_signals();
    if (!spec->ids)
        signal(SIGXFSZ, SIG_IGN);
    uint64_t password;
    randombytes_buf(&password, sizeof password);
    if ((r = syscalls_confine_jail(spec->syscalls, password, err)) < 0)
        return r;
    /* Last, because a sanitized worker is past the limit on data, and can then map no more. */
    if (set_limits(spec, cgroups) < 0)
        return spc_fail_errno(err, "set limits");
    if (!spec->argv)
        return 0;
    syscall(SYS_execve, spec->argv[0], spec->argv, spec->env, password);
    return spc_fail_errno(err, "execute %s",
                          spc_json_str(spec->root.files, spec->argv[0]) ?: spec->argv[0]);
}

__attribute__((noreturn)) static void run_child(const struct jail_spec *spec, const struct ids *who,
                                                const struct cgroups *cgroups, struct root *root,
                                                int socket)
{
    space_error *error = NULL;
    struct spc_link parent = SPC_LINK(fcntl(socket, F_DUPFD_CLOEXEC, SPC_SPAWN_MAX_FDS));
    if (enter(spec, who, cgroups, root, parent.fd, &error) < 0) {
        spc_link_put_json(&parent, SPC_REFUSAL, 0, spc_error_json(error), NULL);
        spc_link_flush(&parent);
    }
    for (;;) /* not _exit, whose sanitizer hooks would make calls that the filter forbids */
        syscall(SYS_exit_group, error != NULL);
}

/* The child's end of the socket closes when it executes its program. */
static int await_exec(struct spc_link *child, space_error **err)
{
    struct spc_until until = spc_until_ms(SETUP_WAIT_MS);
    struct spc_frame frame;
    auto_error space_error *why = NULL;
    if (send(child->fd, "", 1, MSG_NOSIGNAL) < 0 && errno != EPIPE)
        return spc_fail_errno(err, "start its first process");
    int r = spc_link_await(child, &until, &frame, &why);
    if (r == 0)
        r = spc_reply_parse(&frame, NULL, &why);
    if (r == SPACE_EPIPE)
        return 0;
    if (r == SPACE_EACCES)
        return spc_fail(err, SPACE_ENOTSUP, "%s (see space doctor)", space_error_message(why));
    return spc_pass(err, r, &why);
}

static int start(const struct jail_spec *spec, const struct cgroups *cgroups, struct jail *jail,
                 space_error **err)
{
    struct ids who = spec->ids ? *spec->ids : (struct ids){ 0 };
    CLEANUP(root_free) struct root root = { 0 };
    int pair[2], r = spec->ids ? 0 : ids_for_vmm(&who, err);
    if (r < 0 || (r = root_prepare(&root, &spec->root, who.foreign, err)) < 0)
        return r;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return spc_fail_errno(err, "make a socket");
    auto_link struct spc_link child = SPC_LINK(pair[0]);
    auto_close int theirs = pair[1];

    /* A plain fork of a process with one thread, so the child may do whatever it likes. */
    struct clone_args args = { .flags = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC |
                                        CLONE_NEWNET | CLONE_NEWUTS | CLONE_NEWCGROUP | CLONE_PIDFD,
                               .pidfd = (uintptr_t)&jail->pidfd,
                               .exit_signal = SIGCHLD };
    if (cgroups->unified >= 0) {
        args.flags |= CLONE_INTO_CGROUP;
        args.cgroup = (uint64_t)cgroups->unified;
    }
    if ((jail->pid = (pid_t)syscall(SYS_clone3, &args, sizeof args)) == 0) {
        close(child.fd);
        run_child(spec, &who, cgroups, &root, theirs);
    }
    if (jail->pid < 0) {
        r = errno == EAGAIN || errno == ENOMEM ? SPACE_EBUSY : SPACE_ENOTSUP;
        jail->pidfd = -1;
        spc_error_set(err, r, errno, "make its namespaces (see space doctor)");
        return r;
    }
    spc_close(&theirs);
    return (r = ids_map(jail->pid, &who, err)) < 0 ? r : await_exec(&child, err);
}

int jail_start(const struct jail_spec *spec, struct jail *jail, space_error **err)
{
    CLEANUP(cgroups_close) struct cgroups cgroups = CGROUPS_NONE;
    int r = cgroups_create(spec->cgroup, spec->notes, &spec->limits, &cgroups, err);
    if (r < 0 || (r = start(spec, &cgroups, jail, err)) < 0) {
        jail_stop(jail);
        return spc_wrap(err, r, "make the jail");
    }
    for (enum resource i = 0; i < RESOURCES; i++)
        jail->limited_by[i] = cgroups.enforced[i] ? "cgroup" : i == CPU ? "none" : "rlimit";
    return 0;
}

int jail_stop(struct jail *jail)
{
    if (jail->pidfd < 0)
        return -1;
    spc_pidfd_kill(jail->pidfd, SIGKILL);
    int status = spc_reap(jail->pidfd);
    spc_close(&jail->pidfd);
    return status;
}

int jail_connect_pair(int *ours, int *theirs)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return -1;
    *ours = pair[0];
    *theirs = pair[1];
    return 0;
}
