#include "net/budget.h"

#include <malloc.h>

#include "base/settings.h"

/* A connection that has kept moving for a while may rest for as long again, up to this, before it
 * counts as stalled. So a slow, steady client outlasts a crowd that arrives between two of its
 * steps. */
#define STEADY_CREDIT_MS 2000

#define TRIM_BYTES (4 * MB)

static _Atomic size_t used;
static _Atomic size_t peak; /* since the last trim; roughly, as threads may race to raise it */

void ledger_init(struct ledger *ledger) {
    TAILQ_INIT(&ledger->holdings);
    ledger->first_stalled_ms = UINT64_MAX;
}

static void insert_in_order(struct ledger *ledger, struct holding *holding) {
    struct holding *before = TAILQ_LAST(&ledger->holdings, holdings);
    while (before && before->stalled_ms > holding->stalled_ms)
        before = TAILQ_PREV(before, holdings, link);
    if (before)
        TAILQ_INSERT_AFTER(&ledger->holdings, before, holding, link);
    else
        TAILQ_INSERT_HEAD(&ledger->holdings, holding, link);
}

void budget_record(struct ledger *ledger, struct holding *holding, size_t bytes,
                   uint64_t progress_ms) {
    if (bytes == 0 && holding->bytes == 0)
        return;
    if (holding->bytes > 0)
        TAILQ_REMOVE(&ledger->holdings, holding, link);
    else
        holding->since_ms = progress_ms;
    if (bytes != holding->bytes)
        used += bytes - holding->bytes;
    if (bytes > holding->bytes && used > peak)
        peak = used;
    holding->bytes = bytes;
    holding->stalled_ms = progress_ms + MIN(progress_ms - holding->since_ms, STEADY_CREDIT_MS);
    if (bytes > 0)
        insert_in_order(ledger, holding);
    const struct holding *first = TAILQ_FIRST(&ledger->holdings);
    ledger->first_stalled_ms = first ? first->stalled_ms : UINT64_MAX;
}

size_t budget_used(void) {
    return used;
}

bool budget_is_spent(void) {
    return load_relaxed(&used) > (size_t)settings.buffer_memory;
}

bool budget_is_overdrawn(void) {
    return used > (size_t)(settings.buffer_memory + settings.buffer_memory / 16);
}

void budget_trim(void) {
    if (peak > used + TRIM_BYTES) {
        peak = used;
        malloc_trim(0);
    }
}
