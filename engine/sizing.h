/* sizing.h: how many gets would have hit with another memory limit.
 *
 * Smaller limits. The policy knows how much memory the keys with each history take, how they rank,
 * and how many hits they bring. A smaller cache would hold its own young keys and then the highest
 * ranks, so the hits on all the others are the ones that it would lose.
 *
 * Larger limits. The ghosts in the table are replaced too soon to tell of a much larger cache. So a
 * few evictions, chosen by chance, also leave a lasting ghost here, which stands for all evictions
 * since the one before. When a get asks for such a key, the bytes that were evicted after it and
 * have not come back are the further memory that would have kept it.
 *
 * Threads: any. A lasting ghost is guarded by its key's stripe. */
#pragma once

#include "engine/context.h"

#define SIZING_GHOSTS_PER_STRIPE 4

struct lasting_ghost {
    uint32_t position; /* of the key's hash */
    uint32_t expires;
    uint64_t weight : 18; /* the evictions that it stands for; 0 if this place is free */
    uint64_t period : 22; /* when it was evicted */
    uint64_t size : 24;
};

#define SIZING_BYTES_PER_STRIPE (SIZING_GHOSTS_PER_STRIPE * sizeof(struct lasting_ghost))

bool sizing_init(void);
void sizing_destroy(void);

/* Starts counting afresh, after `stats reset` or a change of the limit. Call with no lock held. */
void sizing_reset(void);
/* After a flush, no evicted key would be there in a larger cache either. */
void sizing_note_flush(void);

/* Call after each policy_report() that returns true, with no lock held. */
void sizing_survey(void);

/* The rest need the key's stripe. */

void sizing_sample_eviction(struct cache_ctx *ctx, uint64_t hash, const struct item *item);

ALWAYS_INLINE void sizing_note_eviction(struct cache_ctx *ctx, uint64_t hash,
                                        const struct item *item) {
    ctx->unsampled.bytes += item_size(item);
    if (unlikely(++ctx->unsampled.evictions >= ctx->unsampled.gap))
        sizing_sample_eviction(ctx, hash, item);
}

/* A stripe's `ghost_tags` has 16 bits of the position of each of its four lasting ghosts. A search
 * compares all four at once, and so nearly always ends without reading the ghosts themselves. */
#define GHOST_TAG_LOW_BITS 0x0001000100010001U

struct lasting_ghost *sizing_search_ghosts(uint64_t hash);

/* The key's lasting ghost, or NULL. */
ALWAYS_INLINE struct lasting_ghost *sizing_find_ghost(uint64_t hash) {
    uint64_t differences =
        stripe_for(hash)->ghost_tags ^ (uint16_t)hash_position(hash) * GHOST_TAG_LOW_BITS;
    bool any_zero = (differences - GHOST_TAG_LOW_BITS) & ~differences & GHOST_TAG_LOW_BITS << 15;
    return unlikely(any_zero) ? sizing_search_ghosts(hash) : NULL;
}

/* A get has missed the ghost's key. Returns how many such misses this one stands for. */
uint32_t sizing_hit_ghost(const struct cache_ctx *ctx, const struct lasting_ghost *ghost);

void sizing_drop_ghost(struct lasting_ghost *ghost);

/* For a key without an item, when it is stored or deleted. */
ALWAYS_INLINE void sizing_forget_key(uint64_t hash) {
    struct lasting_ghost *ghost = sizing_find_ghost(hash);
    if (ghost)
        sizing_drop_ghost(ghost);
}
