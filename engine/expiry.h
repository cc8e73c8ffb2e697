/* expiry.h: converts between the times that clients give and the engine's ticks. */
#pragma once

#include "engine/context.h"

/* The tick at which an item that is given this `exptime` now is dead: never early, and at most one
 * tick late. */
uint64_t expiry_from(struct cache_ctx *ctx, int64_t exptime);

/* Logs the `mistaken_ttl` that expiry_from() left in the context. With no stripe locked. */
void expiry_log_mistake(struct cache_ctx *ctx);

/* Between ticks and the wall clock, as the two stand now. */
int64_t expiry_to_wall_ms(uint64_t expires);
uint64_t expiry_from_wall_ms(int64_t wall_ms);

static inline uint32_t seconds_since(const struct cache_ctx *ctx, uint32_t accessed) {
    /* Another thread's clock may be a little ahead of ours. */
    const uint32_t slack = 16;
    uint32_t idle = (ctx->now_seconds + slack - accessed) & ITEM_ACCESSED_MASK;
    return MAX(idle, slack) - slack;
}
