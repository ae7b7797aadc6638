/* The one path to a sandbox: find its execution, present a token, and exchange frames. */
#pragma once

#include "manager/beacon.h"
#include "manager/sandbox.h"
#include "wire/reply.h"

struct spc_request {
    space_sandbox *sandbox;
    cJSON *json;
    struct spc_link link;
    enum {
        SPC_DIALLING,  /* not sent yet */
        SPC_PRESENTED, /* sent; the worker has yet to accept the token */
        SPC_ACCEPTED,  /* content may flow */
        SPC_SEVERED,   /* the connection broke, and the catalog has yet to say why */
    } state;
    enum { SPC_WAKE, SPC_FAIL, SPC_WAIT } if_paused;

    /* Set if the request is safe to send again when its execution ends, as it is or as this
     * function rewrites it. It then waits for the next execution, and never causes one. */
    void (*renew)(struct spc_request *request);
    bool needs_memory; /* it is about a process, not about files */
    bool in_doubt;     /* whether it has had an effect is unknown, should history change */

    bool is_saving; /* it wakes nothing, but its caller must know if work was lost */

    bool is_remote, has_broken; /* its connection; the second as in courier.h, or it fell silent */
    int64_t checked_at_ms;      /* when the catalog was last asked about a silence */
    int64_t severed_at_ms;      /* when it was found closed */
    int64_t unreachable_ms;     /* since when a part of the fleet has not answered, or 0 */

    int64_t epoch, timeline; /* of the execution that it was sent to */
    unsigned acceptances;    /* above 1 once it has been renewed */
    unsigned connections;
    int refusals;

    int64_t heard_at_ms; /* the last sign of life */
    int64_t
        running_since_ms; /* its acceptance, moved on by the time that the guest has been stopped */
    int64_t retry_at_ms;  /* while there is no connection: when to look again */
    int retry_delay_ms;
};

#define SPC_REQUEST_NONE ((struct spc_request){ .link.fd = -1 })

/* Prepare a request, which takes json. It is sent by the first call below. */
void spc_request_init(struct spc_request *request, space_sandbox *sandbox, cJSON *json);
void spc_request_close(struct spc_request *request);
#define auto_request CLEANUP(spc_request_close)

/* For `renew`. */
void spc_request_repeat(struct spc_request *request);

/* Make what progress needs no waiting. Returns 1 with the next frame from the guest, which stays
 * valid until the next call, or 0. A refusal or a lost sandbox is an error. */
int spc_request_take(struct spc_request *request, struct spc_frame *frame, space_error **err);

/* Wait until take may have more to do. */
int spc_request_wait(struct spc_request *request, const struct spc_until *until, space_error **err);

/* Make beacon light up when take may have more to do (not for input, unless `reading`), or at
 * at_ms. */
void spc_request_signal(const struct spc_request *request, struct spc_beacon *beacon, bool reading,
                        int64_t at_ms);

/* Fail with SPACE_ESTALLED if nothing was heard for the stall timeout, counted from since_ms at the
 * earliest. Otherwise *at_ms is when that will be so. */
int spc_request_check_stall(const struct spc_request *request, int64_t since_ms, int64_t *at_ms,
                            space_error **err);

/* These three block, and resume a paused sandbox if the request and its handle allow. */

/* Wait for the next frame. */
int spc_request_await(struct spc_request *request, const struct spc_until *until,
                      struct spc_frame *frame, space_error **err);

/* Wait until content may be sent. The guest must owe nothing before it has some, but may fail. */
int spc_request_await_acceptance(struct spc_request *request, const struct spc_until *until,
                                 space_error **err);

/* Wait for a reply with no frames before it. reply may be NULL. */
int spc_request_finish(struct spc_request *request, const struct spc_until *until, cJSON **reply,
                       space_error **err);

/* The error for a frame that has no place here: the one that it carries, or SPACE_EPROTO. */
int spc_unexpected(const struct spc_frame *frame, space_error **err);
