#include "engine/loans.h"

#include "base/settings.h"

/* A store that waits tries again within a few milliseconds, and so renews its recall. */
#define RECALL_MS 500

static _Atomic size_t lent[LOAN_KINDS];
static _Atomic uint64_t recalled_until_ms;
/* Until this time, stores count as evicting live items because pins hold too much of the memory. */
static _Atomic uint64_t missed_until_ms;

void loans_init(void) {
    recalled_until_ms = missed_until_ms = 0;
}

/* The most that may be lent. Pins get much more than uploads, because a pinned value is as a rule
 * still in the cache and so costs no extra memory. Their half fits a value of any size, since -I is
 * at most half of the limit. */
static size_t share(enum loan_kind kind) {
    return (size_t)settings.maxbytes / (kind == LOAN_UPLOAD ? 16 : 2);
}

bool loan_is_possible(enum loan_kind kind, size_t bytes) {
    return lent[kind] + bytes <= share(kind);
}

bool loan_take(enum loan_kind kind, size_t bytes) {
    bool fits = atomic_fetch_add(&lent[kind], bytes) + bytes <= share(kind);
    if (!fits)
        loan_return(kind, bytes);
    return fits;
}

void loan_return(enum loan_kind kind, size_t bytes) {
    lent[kind] -= bytes;
}

bool loans_leave_room(const struct cache_ctx *ctx, size_t bytes) {
    size_t limit = (size_t)load_relaxed(&settings.maxbytes);
    size_t pinned = load_relaxed(&lent[LOAN_PIN]);
    if (unlikely(pinned > limit / 8) && pool_room() < bytes)
        store_relaxed(&missed_until_ms, ctx->now_ms + RECALL_MS);
    /* A quarter is left for the table, and for what other clients have just stored. */
    return likely(pinned == 0) || !settings.evictions ||
           MIN(pinned, share(LOAN_PIN)) + bytes <= limit - limit / 4;
}

void loans_recall(const struct cache_ctx *ctx) {
    store_relaxed(&recalled_until_ms, ctx->now_ms + RECALL_MS);
}

bool loans_are_recalled(const struct cache_ctx *ctx) {
    return ctx->now_ms < load_relaxed(&recalled_until_ms);
}

bool cache_needs_pinned_memory(uint64_t now_ms) {
    return now_ms < MAX(load_relaxed(&recalled_until_ms), load_relaxed(&missed_until_ms));
}

bool loans_are_out(void) {
    return lent[LOAN_UPLOAD] + lent[LOAN_PIN] > 0;
}

size_t loans_excess(void) {
    size_t excess = 0;
    for (enum loan_kind kind = 0; kind < LOAN_KINDS; kind++) {
        size_t bytes = lent[kind];
        excess += bytes - MIN(bytes, share(kind));
    }
    return excess;
}
