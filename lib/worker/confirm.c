#include "base/text.h"
#include "worker/execution.h"

/* The lock or the lease is what fences an execution. This check holds even if that has failed. */
int execution_confirm(struct execution *x, space_error **err)
{
    struct spc_record stored;
    int r = x->superseded ? 0 : spc_record_load(&x->home, x->record.id, &stored, NULL);
    if (r < 0 && r != SPACE_ENOSANDBOX)
        return spc_fail(err, r, "the worker cannot read the catalog to confirm its execution");
    bool is_running = !x->superseded && r == 0 && stored.state == SPC_RUNNING;
    if (!is_running || !spc_streq(stored.execution, x->record.execution)) {
        x->has_successor |= is_running;
        x->superseded = true;
        return spc_fail(err, SPACE_ESTALE, "execution %s has been superseded", x->record.execution);
    }
    x->record.timers = stored.timers;
    x->record.flagged = stored.flagged;
    return 0;
}
