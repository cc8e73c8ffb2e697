/* evict.h: making room.
 *
 * All memory is one pool: the item with the lowest rank goes first, whatever its size. When a slab
 * class has a page's worth of free chunks, one of its pages is emptied for any class to take
 * (engine/rebalance.h). Two kinds of item are passed over: those that the policy protects
 * (engine/policy.h), and those within a reserve (engine/reserve.h).
 *
 * Locks: call with none held. */
#pragma once

#include "engine/context.h"

/* Frees a little memory, from the first of these that has any: a class with chunks to spare, dead
 * items, items that can be compressed, live items (unless -M). False if none has. */
bool evict_step(struct cache_ctx *ctx);

/* The same without the last resorts, and as a rule in a microsecond or two. It does nothing under
 * -M, or with a flash tier, which makes room ahead of need by itself. */
bool evict_gently(struct cache_ctx *ctx);

/* Making room ahead of need. A chunk of a rare class may take hundreds of evictions, or the
 * emptying of a page. So while the thread has a shortage (see slabs.h), each item that it stores
 * allows it a few gentle steps towards ending that, and the next item of that class need not wait.
 * A cache that is only read loses nothing. */
#define STEPS_AHEAD_MAX 3

ALWAYS_INLINE void evict_allow_steps(struct cache_ctx *ctx) {
    ctx->steps_ahead = STEPS_AHEAD_MAX;
}

ALWAYS_INLINE bool evict_is_due(const struct cache_ctx *ctx) {
    return slabs_has_shortages(&ctx->chunks) && ctx->steps_ahead > 0;
}

/* Takes one step that is due. */
void evict_step_ahead(struct cache_ctx *ctx);

/* For before a store: takes the steps for which there was no time since the last one. */
ALWAYS_INLINE void evict_ahead(struct cache_ctx *ctx) {
    while (evict_is_due(ctx))
        evict_step_ahead(ctx);
}

/* Allocates an unlinked item, making room as needed. NULL only under -M, or while pins and other
 * threads' unlinked items fill the cache. */
struct item *evict_for_item(struct cache_ctx *ctx, struct item_shape shape);

/* The same for one chunk. It is a chunk_source, whose context is a cache_ctx. */
void *evict_for_chunk(void *context, unsigned cls);

/* Frees a slot in the stripe of `hash`, for when the table cannot grow in time. False under -M. */
bool evict_neighbour(struct cache_ctx *ctx, uint64_t hash);
