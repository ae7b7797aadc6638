/* The job "serve": open the home and the port, say so in the catalog, and accept connections. */
#include <limits.h>
#include <netdb.h>
#include <sys/file.h>
#include <sys/socket.h>

#include "base/text.h"
#include "helper/job.h"
#include "manager/health.h"
#include "manager/route.h"
#include "node/node.h"
#include "store/lease.h"
#include "store/nodes.h"

enum { LOCK_WAIT_MS = 1000, RETRY_MS = 250, ACCEPT_PAUSE_MS = 50, SURVEY_LEASES = 2 };

static pthread_mutex_t announcing = PTHREAD_MUTEX_INITIALIZER;

DEFINE_CLEANUP(addrinfo_freep, struct addrinfo, freeaddrinfo)

static int open_manager(struct node *node, space_error **err)
{
    const struct job *job = node->job;
    char *hex = (char *)spc_json_str(job->request, "key");
    auto_key struct spc_key key;
    if (!spc_unhex(hex, &key, sizeof key))
        return spc_fail(err, SPACE_EINVAL, "the job has no key");
    sodium_memzero(hex, strlen(hex));
    auto_free char *fleet = job->fleet ? spc_json_print(job->fleet) : strdup("{}");
    space_manager_opts opts = { .size = sizeof opts,
                                .home = job->home,
                                .cache = job->shop.cache,
                                .libexec = job->shop.libexec,
                                .qemu = job->qemu,
                                .cgroup = job->cgroup,
                                .key = &key,
                                .key_len = sizeof key,
                                .firecracker = job->firecracker,
                                .fleet = fleet };
    return fleet ? space_manager_open(&opts, &node->manager, err) : spc_no_memory(err);
}

/* Held until this process ends. */
static int claim_home(const struct spc_home *home, space_error **err)
{
    struct spc_until until = spc_until_ms(LOCK_WAIT_MS);
    struct spc_backoff backoff = { 0 };
    auto_close int lock = openat(home->dir, "listener", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (lock < 0)
        return spc_fail_errno(err, "open 'listener' in the home");
    while (flock(lock, LOCK_EX | LOCK_NB) < 0)
        if (spc_backoff(&backoff, &until, NULL) < 0)
            return spc_fail(err, SPACE_EBUSY, "this home has a listener already");
    take_fd(&lock);
    return 0;
}

/* Sets the port, if that was left open. */
static int open_port(struct spc_target *where, int *out, space_error **err)
{
    char port[8];
    snprintf(port, sizeof port, "%u", where->port);
    CLEANUP(addrinfo_freep) struct addrinfo *found = NULL;
    int r =
        getaddrinfo(where->host, port, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &found);
    if (r != 0)
        return spc_fail(err, SPACE_EINVAL, "listen on '%s': %s", where->host, gai_strerror(r));
    struct sockaddr_in6 bound = { 0 }; /* either family's port is in the same place */
    auto_close int fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
        bind(fd, found->ai_addr, found->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, (struct sockaddr *)&bound, &(socklen_t){ sizeof bound }) < 0)
        return errno == EADDRINUSE
                   ? spc_fail(err, SPACE_EBUSY, "%s is taken; choose another port",
                              spc_target_text(where).text)
                   : spc_fail_errno(err, "listen on %s", spc_target_text(where).text);
    where->port = ntohs(bound.sin6_port);
    *out = take_fd(&fd);
    return 0;
}

static bool is_everywhere(const struct spc_target *target)
{
    return spc_streq(target->host, "0.0.0.0") || spc_streq(target->host, "::");
}

static int choose_address(struct node *node, const struct spc_target *bound, space_error **err)
{
    const char *given = spc_json_str(node->job->request, "advertise");
    struct spc_target *target = &node->endpoint.target;
    char name[HOST_NAME_MAX + 1] = "";
    *target = *bound;
    if (!given && is_everywhere(bound) && gethostname(name, sizeof name) == 0)
        given = name;
    int r = given ? spc_host_port_parse(given, bound->port, target, err) : 0;
    if (r == 0 && (!target->port || is_everywhere(target)))
        r = spc_fail(err, SPACE_EINVAL, "no other node could dial %s",
                     spc_target_text(target).text);
    spc_node_pin(node->manager->key, node->manager->home.node, node->endpoint.pin);
    return r < 0 ? spc_wrap(err, r, "the address to advertise") : 0;
}

static int survey(struct node *node, space_error **err)
{
    auto_json cJSON *reply = NULL, *offer = SPC_JSON(J_ITEM("engines", cJSON_CreateArray()));
    int r = spc_job_run(&node->manager->settings, SPC_JSON(J_STR("op", "engines")),
                        &node->job->shop.until, &reply, NULL, err);
    if (r < 0)
        return r;
    const cJSON *engine;
    cJSON_ArrayForEach (engine, spc_json_get(reply, "engines"))
        if (spc_json_true(engine, "available") &&
            !spc_json_push(spc_json_get(offer, "engines"),
                           SPC_JSON(J_STR("name", spc_json_str(engine, "name")),
                                    J_STR("isolation", spc_json_str(engine, "isolation")),
                                    J_STR("compat", spc_json_str(engine, "compat")),
                                    J_BOOL("automatic", spc_json_true(engine, "automatic")))))
            return spc_no_memory(err);
    char *engines = spc_json_print(offer);
    if (!engines)
        return spc_no_memory(err);
    HOLD(&announcing);
    free(node->engines);
    node->engines = engines;
    return 0;
}

/* A VMM may be installed or upgraded while the node serves. */
static _Noreturn void *watch_engines(void *context)
{
    struct node *node = context;
    for (;;) {
        poll(NULL, 0, (int)(SURVEY_LEASES * spc_lease_ms(&node->manager->home)));
        survey(node, NULL);
    }
}

static int announce(struct node *node, space_error **err)
{
    HOLD(&announcing);
    struct spc_home *home = &node->manager->home;
    struct spc_endpoint_text address = spc_endpoint_text(&node->endpoint);
    int64_t began_ms = spc_now_ms();
    int r = spc_health_check_clock(home, NULL);
    if (r == 0 || r == SPACE_EEXPIRED)
        node->clock_is_right = r == 0;
    struct spc_offer offer = { address.text, node->engines, node->memory_mib,
                               node->clock_is_right };
    if ((r = spc_node_announce(home, &offer, err)) == 0)
        node->announced_ms = began_ms;
    return r;
}

static _Noreturn void *beat(void *context)
{
    struct node *node = context;
    for (int r = 0;; r = announce(node, NULL))
        poll(NULL, 0, r < 0 ? RETRY_MS : (int)(spc_lease_ms(&node->manager->home) / 3));
}

static int set_up(struct node *node, int *listener, space_error **err)
{
    struct spc_target bound;
    int r;
    if ((r = spc_host_port_parse(spc_json_str(node->job->request, "listen") ?: "0.0.0.0",
                                 SPC_NODE_PORT, &bound, err)) < 0 ||
        (r = open_manager(node, err)) < 0 || (r = claim_home(&node->manager->home, err)) < 0 ||
        (r = open_port(&bound, listener, err)) < 0 || (r = choose_address(node, &bound, err)) < 0 ||
        (r = survey(node, err)) < 0 ||
        (r = space_verifier_new("{\"keys\":[]}", &node->verifier, err)) < 0)
        return r;
    node->memory_mib = spc_json_int_or(node->job->request, "memory_mib",
                                       sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) >> 20);
    struct spc_home *home = &node->manager->home;
    auto_key struct spc_key seed = spc_node_seed(node->manager->key, home->node);
    if (!(node->tls = tls_for_listener(&seed, home->node)))
        return spc_fail(err, SPACE_ESYS, "OpenSSL could not start");
    if ((r = spc_health_check_store(home, &node->job->shop.until, err)) < 0 ||
        (r = announce(node, err)) < 0)
        return r;
    node->store_works = true;
    if (spc_thread_detach(beat, node, STACK_BYTES) < 0 ||
        spc_thread_detach(watch_engines, node, STACK_BYTES) < 0)
        return spc_fail(err, SPACE_ESYS, "a thread did not start");
    return mender_start(node, err);
}

int node_run(const struct job *job, space_error **err)
{
    static struct node node;
    node.job = job;
    auto_close int listener = -1;
    int r = set_up(&node, &listener, err);
    if (r < 0)
        return r;
    job_succeed(SPC_JSON(J_STR("address", spc_endpoint_text(&node.endpoint).text)));
    struct pollfd fds[] = { { listener, POLLIN, 0 },
                            { JOB_CONTROL_FD, POLLIN, 0 },
                            { JOB_CREATOR_FD, POLLIN, 0 } };
    while (poll(fds, ARRAY_LEN(fds), -1) >= 0 && !fds[1].revents && !fds[2].revents) {
        int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd >= 0)
            connection_start(&node, fd);
        else if (errno != EAGAIN)
            poll(NULL, 0, ACCEPT_PAUSE_MS);
    }
    spc_close(&listener);
    pthread_mutex_lock(&announcing); /* for good */
    spc_node_withdraw(&node.manager->home, NULL);
    return 0;
}
