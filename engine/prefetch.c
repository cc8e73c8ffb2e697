/* A lookup misses the processor's cache twice: at the bucket and at the item. One by one, those
 * waits are most of a batch's cost. Started together, they overlap. */
#include "engine/context.h"

/* In a full table some keys lie a few rows from home. Prefetching follows them this far. */
#define ROWS_FOLLOWED 2

struct search {
    const struct bucket *bucket;
    uint64_t hash;
};

/* Returns whether the search is over. */
ALWAYS_INLINE bool prefetch_items(const struct bucket *bucket, uint64_t hash) {
    slot_set matches = bucket_match(bucket, assoc_tag(hash));
    FOR_EACH_SLOT (index, matches)
        prefetch_bytes(bucket_item(bucket, index), standing_size_bound(bucket->standing[index]));
    /* A lookup goes on if the key may have overflowed, and a store if there is no room here. */
    return matches != 0 || (bucket->overflow[hash_lane(hash)] == 0 && !bucket_is_full(bucket));
}

/* The loops are short so that the processor sees many prefetches at once: each may need a walk of
 * the page tables, and those overlap too. */
UNLOCKED_HINT void cache_prefetch(const struct cache_key *const *keys, size_t count) {
    struct search searches[CACHE_BATCH];
    for (size_t i = 0; i < count; i++) {
        uint64_t hash = keys[i]->hash;
        searches[i] = (struct search){assoc_home(stripe_for(hash), hash), hash};
        __builtin_prefetch(searches[i].bucket);
        prefetch_to_write(stripe_for(hash));
    }
    const struct bucket *end = table.buckets + assoc_bucket_count();
    for (size_t row = 0; row <= ROWS_FOLLOWED && count > 0; row++) {
        size_t left = 0;
        for (size_t i = 0; i < count; i++) {
            const struct bucket *next = searches[i].bucket + table.pitch;
            if (!prefetch_items(searches[i].bucket, searches[i].hash) && next < end) {
                __builtin_prefetch(next);
                searches[left++] = (struct search){next, searches[i].hash};
            }
        }
        count = left;
    }
}
