/* A lookup misses the processor's cache twice: at the bucket and at the item. One by one, those
 * waits are most of a batch's cost. Started together, they overlap. */
#include "engine/context.h"

/* The hardware's own prefetcher takes over in a longer item. */
#define ITEM_PREFETCH_MAX 512

/* Returns whether the search is over. */
ALWAYS_INLINE bool prefetch_items(const struct bucket *bucket, uint64_t hash) {
    slot_set matches = bucket_match(bucket, assoc_tag(hash));
    FOR_EACH_SLOT (index, matches) {
        const char *item = (const char *)bucket_item(bucket, index);
        size_t size = MIN(standing_size_bound(bucket->standing[index]), ITEM_PREFETCH_MAX);
        for (size_t offset = 0; offset < size; offset += CACHE_LINE)
            __builtin_prefetch(item + offset);
        __builtin_prefetch(item + size - 1);
    }
    return matches != 0 || bucket->overflow[hash_lane(hash)] == 0;
}

UNLOCKED_HINT void cache_prefetch(const struct cache_key *const *keys, size_t count) {
    struct {
        uint64_t hash;
        uint32_t row;
    } searches[CACHE_BATCH];

    for (size_t i = 0; i < count; i++) {
        const struct stripe *stripe = stripe_for(keys[i]->hash);
        searches[i].hash = keys[i]->hash;
        searches[i].row = assoc_row(stripe, hash_position(keys[i]->hash));
        __builtin_prefetch(assoc_bucket(stripe, searches[i].row));
    }
    /* In a full table some keys lie a row or two from home. Each round follows them one further. */
    for (int round = 0; round < 3 && count > 0; round++) {
        size_t unfinished = 0;
        for (size_t i = 0; i < count; i++) {
            uint64_t hash = searches[i].hash;
            const struct stripe *stripe = stripe_for(hash);
            if (prefetch_items(assoc_bucket(stripe, searches[i].row), hash))
                continue;
            uint32_t row = searches[i].row + 1 < stripe->rows ? searches[i].row + 1 : 0;
            __builtin_prefetch(assoc_bucket(stripe, row));
            searches[unfinished].hash = hash;
            searches[unfinished++].row = row;
        }
        count = unfinished;
    }
}
