#include "manager/request.h"

#include <sys/param.h>
#include <sys/socket.h>

#include "base/text.h"
#include "manager/dispatch.h"
#include "manager/lifecycle.h"
#include "store/lease.h"
#include "store/stops.h"

enum {
    RETRY_DELAY_MAX_MS = 200,
    REFUSALS_MAX = 8, /* each for an execution that ended just as the request arrived */
};

void spc_request_init(struct spc_request *request, space_sandbox *sandbox, cJSON *json)
{
    *request = SPC_REQUEST_NONE;
    request->sandbox = spc_sandbox_ref(sandbox);
    request->json = json;
    request->heard_at_ms = spc_now_ms();
}

void spc_request_close(struct spc_request *request)
{
    /* Closing alone would go unnoticed if the host application has forked. */
    if (request->link.fd >= 0 && request->sandbox->owner == getpid())
        shutdown(request->link.fd, SHUT_RDWR);
    spc_link_close(&request->link);
    cJSON_Delete(take_ptr(&request->json));
    spc_sandbox_unref(take_ptr(&request->sandbox));
}

static int try_later(struct spc_request *request)
{
    request->retry_delay_ms = MIN(request->retry_delay_ms * 3 / 2 + 1, RETRY_DELAY_MAX_MS);
    request->retry_at_ms = spc_now_ms() + request->retry_delay_ms;
    return 0;
}

void spc_request_repeat(struct spc_request *request)
{
    (void)request;
}

/* Returns 1 once connected, or 0 to try later. */
static int dial(struct spc_request *request, space_error **err)
{
    int r = spc_dispatch(request, err);
    if (r <= 0)
        return r < 0 ? r : try_later(request);
    request->state = SPC_PRESENTED;
    request->has_broken = false;
    request->checked_at_ms = spc_now_ms();
    request->connections++;
    return 1;
}

static void redial(struct spc_request *request)
{
    spc_dispatch_forget(request->sandbox);
    spc_link_close(&request->link);
    request->state = SPC_DIALLING;
    request->retry_delay_ms = 0;
}

/* A worker that ran short of memory may have dropped the connection, and lived. In a fleet, a dead
 * one is known only once its lease is over. */
static bool is_left_unexplained(const struct spc_request *request)
{
    const space_manager *manager = request->sandbox->manager;
    int64_t lease_ms = manager && manager->home.fleet ? spc_lease_ms(&manager->home) : 0;
    return spc_now_ms() - request->severed_at_ms - 2 * lease_ms >= request->sandbox->stall_ms;
}

/* Returns 1 to dial again, or 0 to look later: a dying worker's socket closes a moment before its
 * lock is free. */
static int explain_severance(struct spc_request *request, space_error **err)
{
    struct spc_record record;
    /* The guest may have run it and, since it was hung up on, have ended and forgotten it. */
    if (request->has_broken &&
        (!request->sandbox->manager || !request->renew || request->in_doubt ||
         (request->needs_memory && !spc_json_true(request->json, "quiet"))))
        return spc_fail(
            err, SPACE_EUNKNOWN,
            "outcome unknown: the connection to the sandbox's worker broke before it answered");
    if (!request->sandbox->manager)
        return spc_execution_ended(err);
    int r = spc_dispatch_observe(request->sandbox, &record, err);
    if (r < 0)
        return r;
    if (!request->has_broken && record.state == SPC_RUNNING && record.epoch == request->epoch) {
        request->has_broken = is_left_unexplained(request);
        return try_later(request);
    }
    if (!request->renew)
        return spc_fail(
            err, SPACE_EUNKNOWN,
            "outcome unknown: the sandbox was paused or rolled back before it answered");
    request->renew(request);
    request->if_paused = SPC_WAIT;
    request->refusals = 0;
    redial(request);
    return 1;
}

/* A request that was not accepted never reached the guest, so any may be sent again. */
static bool may_redial(struct spc_request *request, int code)
{
    return request->state == SPC_PRESENTED && request->sandbox->manager && !request->has_broken &&
           (code == SPACE_ESTALE || code == SPACE_EPIPE ? request->refusals++ < REFUSALS_MAX
            : code == SPACE_EEXPIRED || code == SPACE_ESIGNATURE ? request->refusals++ == 0
                                                                 : false);
}

static bool is_deferral(const struct spc_request *request, const struct spc_frame *frame)
{
    auto_json cJSON *json = NULL;
    return request->state == SPC_PRESENTED && frame->type == SPC_REFUSAL &&
           spc_frame_json(frame, &json, NULL) == 0 && spc_json_true(json, "deferred");
}

/* A guest knows only that a file was too large, and not whose limit that is. */
static int check_file_quota(const struct spc_request *request, const struct spc_frame *frame,
                            space_error **err)
{
    const space_sandbox *sandbox = request->sandbox;
    auto_error space_error *why = NULL;
    struct spc_record record;
    if (frame->type != SPC_REPLY || !spc_streq(spc_json_str(request->json, "op"), "put") ||
        spc_reply_parse(frame, NULL, &why) == 0 || space_error_errno(why) != EFBIG)
        return 0;
    if (sandbox->manager &&
        spc_record_load(&sandbox->manager->home, sandbox->id, &record, NULL) == 0 &&
        record.max_file_mib)
        spc_error_set(err, SPACE_ELIMIT, 0, "%s: the sandbox's quota max_file_mib is %lld",
                      space_error_message(why), (long long)record.max_file_mib);
    else
        spc_error_set(err, SPACE_ELIMIT, 0, "%s for the sandbox's disk or its quota max_file_mib",
                      space_error_message(why));
    return SPACE_ELIMIT;
}

static int64_t check_due_ms(const struct spc_request *request)
{
    const space_manager *manager = request->sandbox->manager;
    if (!manager || !manager->home.fleet || request->link.fd < 0)
        return SPC_NEVER;
    return MAX(request->heard_at_ms, request->checked_at_ms) + spc_lease_ms(&manager->home);
}

/* A node that is cut off, or a worker that is stopped, closes no connection. */
static bool is_forsaken(struct spc_request *request)
{
    struct spc_record record;
    if (spc_now_ms() < check_due_ms(request))
        return false;
    int r = spc_dispatch_observe(request->sandbox, &record, NULL);
    request->checked_at_ms = spc_now_ms();
    if (r < 0)
        return r == SPACE_ENOSANDBOX || r == SPACE_ELOST;
    /* Once its lease is in doubt, look more often. */
    if (record.lease_ms < spc_unix_ms())
        request->checked_at_ms -= spc_lease_ms(&request->sandbox->manager->home) * 7 / 8;
    bool is_over = record.epoch != request->epoch || record.state == SPC_PAUSED;
    return is_over && poll(&(struct pollfd){ request->link.fd, POLLIN, 0 }, 1, 0) == 0;
}

static int take(struct spc_request *request, struct spc_frame *frame, space_error **err)
{
    for (;;) {
        int r;
        if ((request->state == SPC_SEVERED && (r = explain_severance(request, err)) <= 0) ||
            (request->state == SPC_DIALLING && (r = dial(request, err)) <= 0))
            return r;

        auto_error space_error *why = NULL;
        size_t queued = request->link.out.len;
        r = spc_link_take(&request->link, frame, &why);
        if (r > 0 || request->link.out.len < queued)
            request->heard_at_ms = spc_now_ms();
        if (r > 0 && is_deferral(request, frame)) {
            spc_link_close(&request->link);
            request->state = SPC_DIALLING;
            return try_later(request);
        }
        if (r == 0 ? is_forsaken(request)
                   : r == SPACE_EPIPE && request->is_remote && spc_courier_broke(request->link.fd))
            request->has_broken = true;
        bool closed = r == SPACE_EPIPE || request->has_broken;
        if (r > 0 && frame->type == SPC_REFUSAL)
            r = spc_reply_parse(frame, NULL, &why);

        if (r < 0 && may_redial(request, r)) {
            redial(request);
        } else if (closed) {
            if (request->has_broken)
                spc_dispatch_forget(request->sandbox);
            spc_link_close(&request->link);
            request->state = SPC_SEVERED;
            request->severed_at_ms = spc_now_ms();
        } else if (r <= 0) {
            return r < 0 ? spc_pass(err, r, &why) : 0;
        } else if (frame->type == SPC_HEARTBEAT) {
            request->running_since_ms += SPC_HEARTBEAT_MS;
        } else if (frame->type == SPC_ACK) {
            request->running_since_ms = request->heard_at_ms;
            request->state = SPC_ACCEPTED;
            request->acceptances++;
            request->unreachable_ms = 0;
        } else {
            return check_file_quota(request, frame, err) ?: 1;
        }
    }
}

/* In a fleet, a catalog that restarts or a node that is being taken over is waited for. */
int spc_request_take(struct spc_request *request, struct spc_frame *frame, space_error **err)
{
    auto_error space_error *why = NULL;
    if (request->unreachable_ms && request->link.fd < 0 && spc_now_ms() < request->retry_at_ms)
        return 0;
    int r = take(request, frame, &why);
    if (r == 0 && request->state == SPC_DIALLING)
        request->unreachable_ms = 0;
    if (r != SPACE_EUNREACHABLE || !request->sandbox->manager || request->state == SPC_ACCEPTED)
        return r < 0 ? spc_pass(err, r, &why) : r;
    request->heard_at_ms = spc_now_ms();
    request->unreachable_ms = request->unreachable_ms ?: request->heard_at_ms;
    if (request->heard_at_ms - request->unreachable_ms >= request->sandbox->stall_ms)
        return spc_pass(err, r, &why);
    if (request->state != SPC_SEVERED)
        redial(request);
    request->retry_delay_ms = RETRY_DELAY_MAX_MS;
    return try_later(request);
}

static int wait_for_link(struct spc_request *request, const struct spc_until *until,
                         space_error **err)
{
    struct spc_until limit = *until;
    for (int64_t began_ms = spc_now_ms(); !(request->has_broken |= is_forsaken(request));) {
        auto_error space_error *why = NULL;
        limit.deadline_ms = MIN(until->deadline_ms, check_due_ms(request));
        if (until->stall_ms)
            limit.stall_ms = MAX(began_ms + until->stall_ms - spc_now_ms(), 1);
        int r = spc_poll_one(request->link.fd, spc_link_events(&request->link), &limit, &why);
        if (r == SPACE_ESTALLED)
            return spc_stalled(until->stall_ms, err);
        if (r != SPACE_ETIMEDOUT || limit.deadline_ms == until->deadline_ms)
            return r < 0 ? spc_pass(err, r, &why) : 0;
    }
    return 0;
}

int spc_request_wait(struct spc_request *request, const struct spc_until *until, space_error **err)
{
    if (request->link.fd >= 0)
        return wait_for_link(request, until, err);
    struct spc_backoff backoff = { .started_ms = request->heard_at_ms,
                                   .delay_ms = request->retry_delay_ms };
    return spc_backoff(&backoff, until, err);
}

void spc_request_signal(const struct spc_request *request, struct spc_beacon *beacon, bool reading,
                        int64_t at_ms)
{
    const struct spc_link *link = &request->link;
    struct spc_frame frame;
    if (link->fd < 0)
        at_ms = MIN(at_ms, MAX(request->retry_at_ms, SPC_AT_ONCE));
    else if (reading && spc_link_peek(link, &frame) != 0)
        at_ms = SPC_AT_ONCE;
    else if (reading)
        at_ms = MIN(at_ms, check_due_ms(request));
    spc_beacon_set(beacon, link->fd, request->connections,
                   (short)(spc_link_events(link) & (reading ? ~0 : ~POLLIN)), at_ms);
}

int spc_request_check_stall(const struct spc_request *request, int64_t since_ms, int64_t *at_ms,
                            space_error **err)
{
    int64_t stall_ms = request->sandbox->stall_ms;
    *at_ms = MAX(request->heard_at_ms, since_ms) + stall_ms;
    return spc_now_ms() >= *at_ms ? spc_stalled(stall_ms, err) : 0;
}

/* Or an action that is refused would still set a stopped sandbox's processes going again. */
static int check_stop(const struct spc_request *request, space_error **err)
{
    space_sandbox *sandbox = request->sandbox;
    if (!spc_request_acts(request->json) || spc_request_reads_log(request->json))
        return 0;
    return spc_stops_check(&sandbox->manager->home, sandbox->id, err);
}

/* Take, but resume the sandbox if it is paused and we may. */
static int take_waking(struct spc_request *request, const struct spc_until *until,
                       struct spc_frame *frame, space_error **err)
{
    for (;;) {
        auto_error space_error *why = NULL;
        struct spc_record record;
        int r = spc_request_take(request, frame, &why);
        if (r != SPACE_EPAUSED || request->if_paused != SPC_WAKE || !request->sandbox->auto_resume)
            return r < 0 ? spc_pass(err, r, &why) : r;
        /* A revoked grant wakes nothing. */
        if ((r = spc_sandbox_govern(request->sandbox, 0, NULL, err)) < 0 ||
            (r = check_stop(request, err)) < 0 ||
            (r = spc_sandbox_resume(request->sandbox, false, until, &record, err)) < 0)
            return r;
        request->heard_at_ms = spc_now_ms();
    }
}

int spc_request_await(struct spc_request *request, const struct spc_until *until,
                      struct spc_frame *frame, space_error **err)
{
    /* Checked first, so that a guest that never stops talking cannot hold the caller. */
    int r = spc_until_check(until, err);

    while (r == 0 && (r = take_waking(request, until, frame, err)) == 0)
        r = spc_request_wait(request, until, err);
    return r < 0 ? r : 0;
}

int spc_request_await_acceptance(struct spc_request *request, const struct spc_until *until,
                                 space_error **err)
{
    struct spc_frame frame;
    int r = spc_until_check(until, err);
    while (r == 0 && (r = take_waking(request, until, &frame, err)) == 0 &&
           request->state != SPC_ACCEPTED)
        r = spc_request_wait(request, until, err);
    return r > 0 ? spc_unexpected(&frame, err) : r;
}

int spc_request_finish(struct spc_request *request, const struct spc_until *until, cJSON **reply,
                       space_error **err)
{
    struct spc_frame frame;
    int r = spc_request_await(request, until, &frame, err);
    return r < 0 ? r : spc_reply_parse(&frame, reply, err);
}

int spc_unexpected(const struct spc_frame *frame, space_error **err)
{
    int r = spc_reply_parse(frame, NULL, err);
    return r < 0 ? r : spc_fail(err, SPACE_EPROTO, "the guest ended the request too early");
}
