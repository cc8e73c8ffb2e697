/* events.h: tells observers what the cache does. Costs one load when nobody is listening. */
#pragma once

#include "base/check.h"
#include "engine/context.h"

extern _Atomic unsigned events_observed;

ALWAYS_INLINE bool events_wanted(unsigned kinds) {
    return unlikely(load_relaxed(&events_observed) & kinds);
}

/* Fills in the client. */
void events_send(struct cache_ctx *ctx, struct cache_event *event);

/* The same, with a description of `item`, which may be NULL. */
void events_send_about(struct cache_ctx *ctx, const struct item *item, struct cache_event event);
