/* events.h: tells observers what the cache does. It costs one load when nobody is listening.
 *
 * Most events happen under a stripe's lock, and observers may be slow. So an event is first noted
 * in the thread's context, with a copy of all that it refers to, and delivered after the unlock. */
#pragma once

#include "base/check.h"
#include "engine/context.h"

extern _Atomic unsigned events_observed;

ALWAYS_INLINE bool events_wanted(unsigned kinds) {
    return unlikely(load_relaxed(&events_observed) & kinds);
}

/* Notes an event, with a description of `item`, which may be NULL. Under the item's lock. */
void events_note(struct cache_ctx *ctx, const struct item *item, struct cache_event event);

/* Counts an operation, and says whether it is one to sample. The gaps between samples are random,
 * so that no pattern of requests can hide from them. */
ALWAYS_INLINE bool events_sample_is_due(struct cache_ctx *ctx) {
    if (likely(ctx->until_sample-- > 0))
        return false;
    ctx->until_sample = (uint32_t)(context_random(ctx) % (2 * CACHE_SAMPLE_INTERVAL - 1));
    return events_wanted(EVENT_SAMPLE);
}

/* `length` is that of the key's value, or 0 if it has none. With no stripe locked. */
void events_send_sample(struct cache_ctx *ctx, struct str key, size_t length);

void events_deliver_noted(struct cache_ctx *ctx);

/* Delivers what has been noted. Call it with no stripe locked, before returning from cache.h. */
ALWAYS_INLINE void events_deliver(struct cache_ctx *ctx) {
    if (unlikely(ctx->noted_events.len > 0))
        events_deliver_noted(ctx);
}
