/* A lookup misses the processor's cache twice: at the bucket and at the item. One by one, those
 * waits are most of a batch's cost. Started together, they overlap. */
#include "engine/flash/state.h"

/* In a full table some keys overflow a few rows from home. Prefetching follows them this far. */
#define ROWS_FOLLOWED 8
/* A new key whose home is full will look at about this many more for room. */
#define ROWS_FOR_ROOM 4

struct search {
    const struct bucket *home;
    uint64_t hash;
    uint32_t rows; /* beyond the home */
};

/* Returns whether there were any. */
ALWAYS_INLINE bool prefetch_items(const struct bucket *bucket, uint64_t hash) {
    slot_set matches = bucket_match(bucket, assoc_tag(hash));
    FOR_EACH_SLOT (index, matches)
        prefetch_bytes(bucket_item(bucket, index), history_size_bound(bucket->history[index]),
                       TO_READ);
    return matches != 0;
}

/* The loops are short so that the processor sees many prefetches at once: each may need a walk of
 * the page tables, and those overlap too. */
UNLOCKED_HINT void cache_prefetch(const struct cache_key *const *keys, size_t count) {
    struct search searches[CACHE_BATCH];
    for (size_t i = 0; i < count; i++) {
        uint64_t hash = keys[i]->hash;
        searches[i].home = assoc_home(stripe_for(hash), hash);
        searches[i].hash = hash;
        __builtin_prefetch(searches[i].home);
        __builtin_prefetch(stripe_for(hash)); /* not to write: a get may need no lock */
    }
    size_t left = 0;
    for (size_t i = 0; i < count; i++) {
        const struct bucket *home = searches[i].home;
        uint64_t hash = searches[i].hash;
        if (prefetch_items(home, hash))
            continue;
        /* A key that is absent is about to be stored, as a rule. */
        prefetch_to_write(home);
        if (unlikely(flash_tier.threads))
            index_prefetch(hash);
        uint32_t rows =
            MIN(overflow_reach(home->overflows[hash_overflow_index(hash)]), ROWS_FOLLOWED);
        for (uint32_t row = MAX(rows, bucket_is_full(home) ? ROWS_FOR_ROOM : 0); row > 0; row--)
            prefetch_to_write(home + row * table.pitch);
        searches[left] = (struct search){home, hash, rows};
        left += rows > 0;
    }
    const struct bucket *end = table.buckets + assoc_bucket_count();
    for (size_t i = 0; i < left; i++) {
        const struct bucket *bucket = searches[i].home + table.pitch;
        while (searches[i].rows-- > 0 && bucket < end && !prefetch_items(bucket, searches[i].hash))
            bucket += table.pitch;
    }
}
