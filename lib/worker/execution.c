#include "worker/execution.h"

#include <malloc.h>
#include <sys/file.h>
#include <sys/param.h>

#include "base/text.h"
#include "jail/loop.h"
#include "store/attachments.h"
#include "store/lease.h"

/* A superseded worker stays this long, to tell those on a stale route so. */
enum { SUPERSEDED_LINGER_MS = 5000 };

/* The host's figures go by way of the catalog, so they arrive even if the guest never answers. */
static void forward(struct execution *x, struct client *client, const cJSON *request)
{
    if (spc_streq(spc_json_str(request, "op"), "usage")) {
        execution_store_meter(x);
        client->duty = DUTY_USAGE;
    } else {
        x->activity.active_ms = spc_now_ms();
        relay_forward(&x->relay, client, request);
        if (client->transcript && client->stream && spc_json_true(request, "detach") &&
            spc_json_str(request, "process"))
            execution_observe(x, spc_json_str(request, "process"));
    }
}

static void on_request(struct relay *relay, struct client *client, cJSON **request)
{
    struct execution *x = CONTAINER_OF(relay, struct execution, relay);
    auto_error space_error *error = NULL;
    int duty = execution_admit(x, client, request, &error);
    if (duty < 0)
        relay_refuse(client, error);
    else if (duty == DUTY_DEFER)
        relay_defer(client);
    else if (duty == DUTY_NONE)
        forward(x, client, *request);
    else
        client->duty = duty;
}

static void on_vet(struct relay *relay)
{
    execution_vet_streams(CONTAINER_OF(relay, struct execution, relay));
}

static void on_input(struct relay *relay)
{
    execution_ask_guard(CONTAINER_OF(relay, struct execution, relay));
}

static bool may_pass(struct relay *relay)
{
    struct execution *x = CONTAINER_OF(relay, struct execution, relay);
    lease_tend(x);
    return lease_is_held(x);
}

static void on_end(struct relay *relay, struct transcript *transcript)
{
    execution_end_transcript(CONTAINER_OF(relay, struct execution, relay), transcript);
}

static enum duty most_pressing(const struct execution *x)
{
    int duty = DUTY_NONE;
    const struct client *client;
    TAILQ_FOREACH (client, &x->relay.clients, entry)
        if (client->state == CLIENT_WAITING && client->duty > duty)
            duty = client->duty;
    return duty;
}

static void answer(struct execution *x, enum duty duty, int r, const space_error *error)
{
    struct client *client;
    TAILQ_FOREACH (client, &x->relay.clients, entry) {
        if (client->state != CLIENT_WAITING || client->duty != (int)duty)
            continue;
        /* Without an ACK it would seem that this node could not be reached, and be sent again. */
        if (r == SPACE_EUNREACHABLE)
            spc_link_put(&client->link, &(struct spc_frame){ .type = SPC_ACK });
        if (r < 0)
            relay_refuse(client, error);
        else
            relay_reply(client, cJSON_CreateObject());
    }
}

/* Returns 1 if the sandbox is now pausing, 0 if it runs on, or why it is lost. */
static int save(struct execution *x, enum save_kind kind, enum duty duty, space_error **err)
{
    auto_error space_error *why = NULL;
    if (kind == SAVE_PAUSE && x->record.ephemeral) {
        int r =
            spc_fail(&why, SPACE_ENOTSUP, "an ephemeral sandbox cannot be paused; fork it instead");
        answer(x, duty, r, why);
        return 0;
    }
    int r = execution_save_unnoticed(x, kind, &why);
    if (r == SPACE_ELOST || r == SPACE_EPROTO)
        return spc_pass(err, r, &why);
    if (r == 0 && kind == SAVE_PAUSE)
        return 1;
    answer(x, duty, r, why);
    return 0;
}

static int update_network(struct execution *x, space_error **err)
{
    auto_error space_error *why = NULL;
    int r = execution_update_network(x, &why);
    if (r == SPACE_ELOST || r == SPACE_EPROTO)
        return spc_pass(err, r, &why);
    answer(x, DUTY_NETWORK, r, why);
    return 0;
}

/* A guest can make a pause fail, so one that fails ends the execution all the same. */
static int halt(struct execution *x, space_error **err)
{
    auto_error space_error *why = NULL;
    bool is_budget = !x->halt;
    if (is_budget)
        spc_record_out_of_budget(&x->record, &x->halt);
    if (x->record.ephemeral)
        return DUTY_DESTROY;
    if (execution_save(x, SAVE_PAUSE, &why) == 0)
        return DUTY_PAUSE;
    return spc_fail(err, is_budget ? SPACE_EBUDGET : SPACE_ELOST,
                    "%s, and it could not be paused: %s",
                    is_budget ? "its time budget was spent" : space_error_message(x->halt),
                    space_error_message(why));
}

/* As if it had not run, so that its time of rest goes on counting. If it cannot be saved, its head
 * is as good as before, but has the attachments. */
static int end_errand(struct execution *x, space_error **err)
{
    x->activity.active_ms -= spc_home_stamp_ms(&x->home) - x->record.active_at * 1000 - 500;
    if (execution_save(x, SAVE_PAUSE, NULL) == 0)
        return DUTY_PAUSE;
    struct spc_record next = x->record;
    next.state = SPC_PAUSING;
    spc_meter_stop(&next.meter);
    return spc_attachment_mark(&x->home, next.id, NULL, false, err)
               ?: spc_record_swap(&x->home, &x->record, &next, err) ?: DUTY_PAUSE;
}

static int refresh(struct execution *x, space_error **err)
{
    execution_vet_streams(x);
    execution_store_meter(x);
    x->standing.due_ms = 0;
    int r = execution_tend_attachments(x, err);
    if (r == 0)
        answer(x, DUTY_REFRESH, 0, NULL);
    return r;
}

/* One turn, with the lease or without. Returns whether an ephemeral sandbox's creator has left. */
static int turn(struct execution *x, int64_t next_ms, space_error **err)
{
    bool leashed = x->record.ephemeral;
    struct pollfd leash[] = { { .fd = leashed ? JOB_CONTROL_FD : -1, .events = POLLIN },
                              { .fd = leashed ? JOB_CREATOR_FD : -1, .events = POLLIN } };
    auto_error space_error *why = NULL;
    int r = 0;
    if (lease_is_held(x)) {
        r = execution_turn(x, leash, ARRAY_LEN(leash), next_ms, err);
    } else {
        spc_fail(&why, SPACE_EUNREACHABLE, "the sandbox's worker on node %s cannot renew its lease",
                 x->home.node);
        relay_turn_away(&x->relay, why, leash, ARRAY_LEN(leash), next_ms);
    }
    return leash[0].revents || leash[1].revents ? 1 : r;
}

/* Returns the duty that ends the execution, or why it was lost. */
static int serve(struct execution *x, space_error **err)
{
    execution_start_timers(x);
    if (x->is_errand)
        return end_errand(x, err);
    execution_observe_earlier(x);
    while (!x->superseded) {
        int64_t lease_ms = lease_tend(x), next_ms = lease_ms;
        bool is_held = lease_is_held(x);
        enum alarm alarm = is_held ? execution_check_timers(x, &next_ms) : ALARM_NONE;
        enum duty duty = is_held ? most_pressing(x) : DUTY_NONE;
        int r = 0;
        /* A timer may have been changed since it was read. */
        if (alarm != ALARM_NONE) {
            struct spc_timers before = x->record.timers;
            execution_confirm(x, NULL);
            if (memcmp(&before, &x->record.timers, sizeof before) != 0)
                continue;
        }
        if (x->superseded)
            break;
        if (duty == DUTY_DESTROY || alarm == ALARM_DESTROY)
            return DUTY_DESTROY;
        if (alarm == ALARM_HALT)
            return halt(x, err);
        if (alarm == ALARM_ATTACHMENTS) {
            r = execution_tend_attachments(x, err);
        } else if (duty == DUTY_PAUSE || alarm == ALARM_PAUSE) {
            r = save(x, SAVE_PAUSE, DUTY_PAUSE, err);
        } else if (duty == DUTY_SNAPSHOT || alarm == ALARM_CHECKPOINT) {
            r = save(x, alarm == ALARM_CHECKPOINT ? SAVE_CHECKPOINT : SAVE_SNAPSHOT, DUTY_SNAPSHOT,
                     err);
        } else if (duty == DUTY_NETWORK) {
            r = update_network(x, err);
        } else if (duty == DUTY_REFRESH) {
            r = refresh(x, err);
        } else if ((r = turn(x, MIN(next_ms, lease_ms), err)) > 0) {
            return DUTY_DESTROY;
        }
        if (r != 0)
            return r < 0 ? r : DUTY_PAUSE;
    }
    return DUTY_NONE;
}

/* One that is about to be deleted stays open until the worker exits, so that nobody waits while it
 * is unmounted and its blocks are freed. */
static void release_disk(struct execution *x, bool doomed)
{
    if (doomed && x->disk >= 0) {
        if (x->layer >= 0)
            loop_abandon(x->layer);
        flock(x->disk, LOCK_UN);
        return;
    }
    spc_close(&x->mounts);
    spc_close(&x->layer);
    spc_close(&x->disk);
}

/* Stop the VM and leave the sandbox at rest: gone if `destroy`, and if it still counts as running,
 * lost for `reason`. */
static int wind_up(struct execution *x, bool destroy, const char *reason, space_error **err)
{
    bool metered = x->metering.started_ms && x->record.meter.metered_ms;
    struct spc_meter last = metered ? execution_read_meter(x, true) : x->record.meter;
    spc_close(&x->metering.cgroup);
    lease_drop(x);
    execution_refund(x);
    execution_dismiss_keeper(x);
    vm_stop(&x->vm);
    release_disk(x, destroy || x->has_successor || x->record.state == SPC_PAUSING);
    spc_close(&x->template);
    spc_close(&x->cache_hold);
    if (x->place.lock < 0)
        return 0;

    auto_error space_error *why = NULL;
    struct spc_record stored;
    int r;
    do {
        spc_error_clear(&why);
        r = spc_record_load(&x->home, x->record.id, &stored, &why);
        if (r == SPACE_ENOSANDBOX && (r = spc_place_vacate(&x->place, err)) == 0)
            return spc_place_remove(x->home.dir, x->record.id, err);
        if (r < 0 || stored.epoch != x->record.epoch) {
            spc_cgroups_remove(x->place.dir);
            if (r == 0 && spc_lease_is_foreign(&x->home, &stored))
                spc_state_settle(&x->home, &x->place, &stored, reason, NULL);
            break;
        }
        if (metered && stored.state == SPC_RUNNING)
            stored.meter = last;
        struct spc_record gone = stored;
        gone.state = SPC_GONE;
        if (!destroy || (r = spc_record_swap(&x->home, &stored, &gone, &why)) == 0)
            r = spc_state_settle(&x->home, &x->place, &stored, reason, &why);
    } while (r == SPACE_ESTALE);
    return r < 0 && why ? spc_pass(err, r, &why) : r;
}

static void linger(struct execution *x)
{
    x->relay.may_pass = NULL; /* only refusals are left to pass */
    for (int64_t end_ms = spc_now_ms() + SUPERSEDED_LINGER_MS; spc_now_ms() < end_ms;)
        if (relay_turn(&x->relay, (struct pollfd[1]){ 0 }, 0, end_ms, NULL) < 0)
            break;
}

static void chronicle_end(struct execution *x, int end, const space_error *why)
{
    struct client *client;
    TAILQ_FOREACH (client, &x->relay.clients, entry)
        if (client->transcript)
            execution_end_transcript(x, take_ptr(&client->transcript));
    const char *how = end < 0               ? "lost"
                      : end == DUTY_PAUSE   ? "paused"
                      : end == DUTY_DESTROY ? "destroyed"
                                            : "superseded";
    why = why ?: x->halt;
    spc_chronicle(&x->government,
                  SPC_DEED("execution.end", SPC_TEND, .record = &x->record,
                           SPC_FACTS(J_STR("how", how),
                                     J_STR("reason", why ? space_error_message(why) : NULL),
                                     J_INT("running_ms", spc_now_ms() - x->metering.started_ms))),
                  NULL, NULL);
}

static void serve_to_the_end(struct execution *x, bool wanted)
{
    auto_error space_error *why = NULL, *trouble = NULL;
    if (!x->record.ephemeral)
        close(JOB_CONTROL_FD);
    malloc_trim(0);
    int end = wanted ? serve(x, &why) : DUTY_DESTROY;
    bool is_superseded = x->superseded; /* soon it will seem so in any case */
    if (is_superseded)
        execution_vet_streams(x);
    chronicle_end(x, end, why);
    int r = wind_up(x, end == DUTY_DESTROY, end < 0 ? space_error_message(why) : SPC_WORKER_DIED,
                    &trouble);
    /* It is committed. Whoever looks next records its end, in the room that the disk took. */
    if (end == DUTY_PAUSE && r == SPACE_ENOSPC) {
        release_disk(x, false);
        r = 0;
    }
    spc_place_unlock(&x->place);
    if (is_superseded)
        linger(x);
    if (end > DUTY_NONE)
        answer(x, end, r, trouble);
    if (end == DUTY_PAUSE)
        answer(x, DUTY_SNAPSHOT, 0, NULL);

    /* A stream just ends if its client can learn why from the catalog. */
    bool halted = end == DUTY_DESTROY && x->halt;
    if (end >= 0)
        spc_fail(&why, SPACE_ESTALE, "execution %s has ended", x->record.execution);
    relay_close(&x->relay, halted ? x->halt : why, end < 0 || halted);
}

void execution_run(const struct job *job)
{
    static struct execution x;
    x = (struct execution){ .job = job,
                            .home = SPC_HOME_CLOSED,
                            .place = SPC_PLACE_CLOSED,
                            .template = -1,
                            .packs = -1,
                            .cache_hold = -1,
                            .base_memory = -1,
                            .disk = -1,
                            .mounts = -1,
                            .layer = -1,
                            .processes = -1,
                            .metering.cgroup = -1,
                            .vm = VM_NONE,
                            .memory = MEMORY_NONE };
    relay_init(&x.relay, &x.vm);
    x.relay.on_request = on_request;
    x.relay.on_vet = on_vet;
    x.relay.on_input = on_input;
    x.relay.on_end = on_end;
    x.relay.may_pass = may_pass;

    auto_error space_error *why = NULL;
    if (execution_start(&x, &why) < 0) {
        spc_close(&x.relay.listener); /* which dismisses a keeper that has yet to be heard */
        wind_up(&x, false, SPC_WORKER_DIED, NULL);
        spc_place_unlock(&x.place);
        job_fail(why);
    } else {
        /* A new sandbox that nobody has heard of is not wanted. One that was resumed still is. */
        bool heard = job_succeed(cJSON_CreateObject());
        serve_to_the_end(&x, heard || x.record.fallback != SPC_GONE);
    }
    space_error_free(x.halt);
    spc_government_close(&x.government);
    spc_key_wipe(&x.data_key);
    spc_home_close(&x.home);
}
