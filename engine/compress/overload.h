/* overload.h: compressing less while requests take all of a worker's time.
 *
 * Compression buys hits with CPU time. A worker that has none to spare would let a queue grow for
 * them. So it leaves the values of new keys plain, but for those that its chores get to.
 *
 * Each value that is left plain earns leeway. While the worker has some, it evicts to make room and
 * compresses nothing for that. It spends the leeway on making hot items plain. Without new keys
 * there is soon none, so a cache that holds all its keys keeps them under any load.
 *
 * Threads: each has its own. */
#pragma once

#include "base/settings.h"
#include "engine/context.h"

#define OVERLOAD_LEEWAY_MAX (128 * KB)

/* Never under -M, where a store fails unless compressing makes room for it. Nor with a flash tier,
 * which would have more to write and read. */
ALWAYS_INLINE bool is_overloaded(const struct cache_ctx *ctx) {
    return unlikely(ctx->compress.overload.declared) && settings.evictions && !ctx->flash;
}

ALWAYS_INLINE void overload_earn(struct cache_ctx *ctx, size_t bytes) {
    size_t *leeway = &ctx->compress.overload.leeway;
    *leeway = MIN(*leeway + bytes, OVERLOAD_LEEWAY_MAX);
}

ALWAYS_INLINE void overload_spend(struct cache_ctx *ctx, size_t bytes) {
    size_t *leeway = &ctx->compress.overload.leeway;
    *leeway -= MIN(bytes, *leeway);
}

/* Whether room is to be made without compressing. */
ALWAYS_INLINE bool overload_has_leeway(const struct cache_ctx *ctx) {
    return is_overloaded(ctx) && ctx->compress.overload.leeway > 0;
}

/* Whether there is enough to make items plain that are less than really hot. */
ALWAYS_INLINE bool overload_has_ample_leeway(const struct cache_ctx *ctx) {
    return is_overloaded(ctx) && ctx->compress.overload.leeway > OVERLOAD_LEEWAY_MAX / 2;
}
