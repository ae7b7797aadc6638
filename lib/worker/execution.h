/* One execution of one sandbox: all that a worker lives for. */
#pragma once

#include "govern/govern.h"
#include "identity/identity.h"
#include "store/deadline.h"
#include "store/manifest.h"
#include "store/state.h"
#include "worker/memory.h"
#include "worker/relay.h"

/* What a client may ask of the worker itself, in order of precedence. */
enum duty {
    DUTY_NONE,
    DUTY_DEFER,
    DUTY_USAGE,
    DUTY_REFRESH,
    DUTY_NETWORK,
    DUTY_SNAPSHOT,
    DUTY_PAUSE,
    DUTY_DESTROY
};

/* When an execution last worked, and last saved. */
struct activity {
    int64_t active_ms, checkpoint_ms;
    int64_t sampled_ms, cpu_ms; /* the VMM's processor time, when it was last read */
    int64_t pause_failed_ms;
    int64_t observed_ms; /* of the time since then, how much went on requests for usage */
    int64_t answered_ms; /* when the guest last had one */
};

struct metering {
    struct spc_meter before; /* the earlier executions' */
    int64_t started_ms, stored_ms, synced_ms;
    int cgroup; /* the file that counts the jail's processor time, or -1 */
};

struct standing {
    int64_t revision, due_ms; /* of the policy, when it was last asked; and when to ask again */
    int64_t rate, paid_until_ms;
    struct spc_entry slice; /* the latest payment */
};

struct lease {
    spc_deadline *deadline; /* NULL in a lone home */
    int64_t due_ms, retry_ms;
};

struct execution {
    const struct job *job;
    struct spc_home home;
    struct spc_place place;
    struct spc_record record; /* the runtime record that tokens are checked against */
    bool superseded;          /* the catalog has moved on without us */
    bool has_successor;       /* and another execution runs, so our disk is of no more use */
    struct lease lease;
    struct spc_key data_key;

    struct machine machine;
    int template, packs;
    int cache_hold;  /* in a fleet, keeps the packs that it writes from being evicted */
    cJSON *defaults; /* its image's, or NULL */
    const struct body *body;
    struct vm vm;
    int disk;   /* the live disk's file; -1 if it is a plain folder */
    int mounts; /* the jail's mount namespace */

    /* A microVM's. */
    int base_memory;
    bool bare; /* it was booted, so its memory owes nothing to the template */
    struct memory memory;

    /* A container's: the folder with its writable layer, and its /proc. */
    int layer, processes;

    struct relay relay;
    space_verifier *verifier;
    struct activity activity;
    struct metering metering;
    bool has_network, has_upstream_ca;

    struct spc_government government;
    struct standing standing;
    int64_t requests, attachments_due_ms;
    bool is_spare, was_spare; /* a pool's: it has no row, key or socket until it is adopted */
    bool is_errand;           /* it was started only to delete attachments */
    space_error *halt;        /* why it must end: its budget, its credits or the policy */
};

/* The jobs "create", "resume" and "warm". Returns when the execution has ended, having answered the
 * job. */
void execution_run(const struct job *job);

/* start.c: bring the guest up, until it can take requests. */
int execution_start(struct execution *x, space_error **err);

/* spare.c: say that the guest is ready, and wait for the job of a new sandbox. */
int execution_stand_by(struct execution *x, cJSON **order, space_error **err);

/* admit.c: check a request's token, and rewrite the request for the guest. Returns its duty. */
int execution_admit(struct execution *x, struct client *client, cJSON **request, space_error **err);

/* End the streams whose grant, or execution, is no more, and ask the guard. */
void execution_vet_streams(struct execution *x);

/* End the streams that act if the sandbox is stopped, and hold their input while it may yet be. */
void execution_ask_guard(struct execution *x);

/* confirm.c: ask the catalog whether this is still the sandbox's execution, and take up changed
 * timers. */
int execution_confirm(struct execution *x, space_error **err);

/* lease.c: begin it in the transaction that stores `next`, and renew it if that is due, which may
 * show that the execution is superseded. The second returns when it is next due. */
int lease_begin(struct execution *x, const struct spc_record *next, space_error **err);
int64_t lease_tend(struct execution *x);

/* Call fsync or syncfs, which may take longer than a lease, and renew meanwhile. */
int lease_sync(struct execution *x, int (*sync)(int fd), int fd);

/* Always true in a lone home. Once dropped, it is held again only by the catalog's word. */
bool lease_is_held(struct execution *x);
void lease_drop(struct execution *x);

/* network.c: start a keeper if the sandbox has a network, while programs can still be started. */
int execution_start_keeper(struct execution *x, space_error **err);
void execution_dismiss_keeper(struct execution *x);

/* As execution_admit(), for a keeper's "accept", which has a pass in place of a token. */
int execution_admit_keeper(struct execution *x, struct client *client, cJSON **request,
                           space_error **err);

/* What the guest must be told, which stays NULL if it has no network; and telling it anew. */
int execution_load_network(struct execution *x, cJSON **network, space_error **err);
int execution_update_network(struct execution *x, space_error **err);

/* Give a command the placeholders of its grant, and tell it whom to trust. */
int execution_add_variables(struct execution *x, const char *grant, cJSON **request,
                            space_error **err);

/* save.c: commit a snapshot as the sandbox's head. After a pause the guest stays stopped and the
 * record is pausing. Otherwise it runs on, also after a failure, unless the code is SPACE_ELOST or
 * SPACE_EPROTO. */
enum save_kind { SAVE_SNAPSHOT, SAVE_CHECKPOINT, SAVE_PAUSE };
int execution_save(struct execution *x, enum save_kind kind, space_error **err);

/* SPACE_ENOENT if the sandbox has never been saved. */
/* Without `until`, it fetches nothing from a fleet's store. */
int execution_load_head(struct execution *x, const struct spc_until *until,
                        struct spc_manifest *manifest, space_error **err);

/* timers.c: what has fallen due, and otherwise when to ask again. */
enum alarm {
    ALARM_NONE,
    ALARM_ATTACHMENTS,
    ALARM_CHECKPOINT,
    ALARM_PAUSE,
    ALARM_HALT,
    ALARM_DESTROY
};
void execution_start_timers(struct execution *x);

/* execution_save(), without its work counting as the guest's activity. */
int execution_save_unnoticed(struct execution *x, enum save_kind kind, space_error **err);

enum alarm execution_check_timers(struct execution *x, int64_t *next_ms);

/* relay_turn(), which also passes requests for usage on, without their counting as activity. */
int execution_turn(struct execution *x, struct pollfd *extra, size_t extra_count,
                   int64_t deadline_ms, space_error **err);

/* standing.c: if that is due, ask the policy and pay, which may set x->halt. Returns when it is
 * next due. */
int64_t execution_tend_standing(struct execution *x);
void execution_refund(struct execution *x);

/* background.c: have the exit of a detached process logged, or of those from earlier executions. */
void execution_observe(struct execution *x, const char *process);
void execution_observe_earlier(struct execution *x);

/* Log a transcript, and release it. */
void execution_end_transcript(struct execution *x, struct transcript *transcript);

/* retention.c: fails only if the execution is lost. */
int execution_tend_attachments(struct execution *x, space_error **err);

/* meter.c: totals over all executions. Starting gives the first reading. */
struct spc_meter execution_start_meter(struct execution *x);
struct spc_meter execution_read_meter(const struct execution *x, bool last);
int64_t execution_running_ms(const struct execution *x);

/* Put a reading in the catalog: now, or if one is due. The second returns when the next is. */
void execution_store_meter(struct execution *x);
int64_t execution_tend_meter(struct execution *x);

/* The processor time of the jail's first process alone. */
int64_t execution_vmm_cpu_ms(const struct execution *x);
