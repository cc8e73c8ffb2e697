/* A lookup misses the processor's cache twice: at the bucket and at the item. One by one, those
 * waits are most of a batch's cost. Started together, they overlap.
 *
 * Each prefetch may also need a walk of the page tables, and those overlap only if the prefetches
 * follow each other closely. So the addresses are worked out first, and fetched in a loop that does
 * nothing else. */
#include "engine/context.h"
#include "engine/flash/state.h"

/* In a full table some keys overflow a few rows from home. Prefetching follows them this far. */
#define ROWS_FOLLOWED 8
/* A new key whose home is full will look at about this many more for room. */
#define ROWS_FOR_ROOM 6

/* A key that is not in its home bucket. */
struct search {
    struct cache_key *key;
    struct bucket *home;
    uint32_t rows; /* to look at below the home */
};

/* An item whose head is to be fetched. */
struct candidate {
    const struct item *item;
    size_t size; /* a bound */
};

ALWAYS_INLINE void fetch_head(struct candidate candidate) {
    prefetch_bytes(candidate.item, MIN(candidate.size, CACHE_ITEM_HEAD), TO_READ);
}

ALWAYS_INLINE struct candidate candidate_in(const struct bucket *bucket, unsigned index) {
    return (struct candidate){bucket_item(bucket, index),
                              history_size_bound(bucket->history[index])};
}

/* Seldom do two slots have the key's tag. Only its item tells which is the key's, so that is left
 * to the operation's own search. */
OUT_OF_LINE UNLOCKED_HINT static void fetch_rivals(const struct bucket *bucket, slot_set matches) {
    FOR_EACH_SLOT (index, matches)
        fetch_head(candidate_in(bucket, index));
}

/* Returns whether the bucket has the key's tag. If one slot has it, that becomes the key's hint,
 * and its item is added at `next`. */
ALWAYS_INLINE bool look_in(struct bucket *bucket, struct cache_key *key, struct candidate **next) {
    slot_set matches = bucket_match(bucket, assoc_tag(key->hash));
    if (matches == 0)
        return false;
    if (unlikely(matches & (matches - 1))) {
        fetch_rivals(bucket, matches);
    } else {
        unsigned index = (unsigned)__builtin_ctz(matches);
        key->hint = slot_as_hint((struct slot){bucket, index});
        struct candidate candidate = candidate_in(bucket, index);
        key->wanted_next = (uintptr_t)candidate.item;
        key->size_bound = candidate.size;
        *(*next)++ = candidate;
    }
    return true;
}

ALWAYS_INLINE void fetch_candidates(const struct candidate *first, const struct candidate *end) {
    for (; first < end; first++)
        fetch_head(*first);
}

/* The key has overflowed, or it is absent and as a rule about to be stored. */
ALWAYS_INLINE void fetch_rows_below(struct search *search) {
    const struct bucket *home = search->home;
    uint64_t hash = search->key->hash;
    if (unlikely(flash_tier.threads))
        index_prefetch(hash);
    search->rows = MIN(overflow_reach(home->overflows[hash_overflow_index(hash)]), ROWS_FOLLOWED);
    uint32_t rows = MAX(search->rows, bucket_is_full(home) ? ROWS_FOR_ROOM : 0);
    search->key->wanted_next = (uintptr_t)(home + MIN(rows, 1) * table.pitch);
    for (; rows > 0; rows--)
        prefetch_to_read(home + rows * table.pitch);
}

UNLOCKED_HINT void cache_prefetch(const struct cache_ctx *ctx, struct cache_key *const *keys,
                                  size_t count) {
    struct bucket *homes[CACHE_BATCH];
    for (size_t i = 0; i < count; i++) {
        homes[i] = assoc_home_of(keys[i]->hash);
        __builtin_prefetch(stripe_for(keys[i]->hash));
    }
    for (size_t i = 0; i < count; i++)
        prefetch_to_read(homes[i]);
    if (unlikely(ctx->compress.recent.ring))
        recent_prefetch(&ctx->compress.recent, keys, count);

    struct candidate candidates[CACHE_BATCH], *next = candidates;
    struct search searches[CACHE_BATCH], *searches_end = searches;
    for (size_t i = 0; i < count; i++) {
        if (!look_in(homes[i], keys[i], &next))
            *searches_end++ = (struct search){keys[i], homes[i], 0};
    }
    for (struct search *search = searches; search < searches_end; search++)
        fetch_rows_below(search);
    fetch_candidates(candidates, next);

    const struct bucket *end = table.buckets + assoc_bucket_count();
    next = candidates;
    for (struct search *search = searches; search < searches_end; search++) {
        struct bucket *bucket = search->home + table.pitch;
        while (search->rows-- > 0 && bucket < end && !look_in(bucket, search->key, &next))
            bucket += table.pitch;
    }
    fetch_candidates(candidates, next);
}
