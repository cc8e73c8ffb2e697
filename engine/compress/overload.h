/* overload.h: compressing less while requests take all of a worker's time.
 *
 * Compression buys hits with CPU time. A worker that has none to spare would let a queue grow for
 * them, so it leaves new values plain and evicts victims as they are. It still compresses in its
 * chores, which take only time that is left over.
 *
 * Making a hot item plain saves time but takes memory. That memory is a debt, which the hand of
 * shrink.h pays by compressing other items. So a load that only reads does not drain the cache of
 * its items. A load that also stores is turning the cache plain anyway, and each value that it
 * leaves plain is credited against the debt.
 *
 * Threads: each has its own. */
#pragma once

#include "base/settings.h"
#include "engine/context.h"

#define OVERLOAD_CREDIT_MAX ((int64_t)CODEC_VALUE_MAX)

/* Never under -M, where a store fails unless compressing makes room for it. Nor with a flash tier,
 * which would have more to write and read. */
ALWAYS_INLINE bool is_overloaded(const struct cache_ctx *ctx) {
    return unlikely(ctx->compress.overload.declared) && settings.evictions && !ctx->flash;
}

/* A negative amount is a payment or a credit. */
ALWAYS_INLINE void overload_add_debt(struct cache_ctx *ctx, int64_t bytes) {
    struct overload *overload = &ctx->compress.overload;
    if (is_overloaded(ctx))
        overload->debt = MAX(overload->debt + bytes, -OVERLOAD_CREDIT_MAX);
}

ALWAYS_INLINE bool overload_stops_hand(const struct cache_ctx *ctx) {
    return is_overloaded(ctx) && ctx->compress.overload.debt <= 0;
}

/* Whether an item that is made plain now need not be paid for. */
ALWAYS_INLINE bool overload_has_credit(const struct cache_ctx *ctx) {
    return is_overloaded(ctx) && ctx->compress.overload.debt < -OVERLOAD_CREDIT_MAX / 2;
}
