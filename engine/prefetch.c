/* A lookup misses the processor's cache twice: at the bucket and at the item. One by one, those
 * waits are most of a batch's cost. Started together, they overlap. */
#include "engine/context.h"

/* In a full table some keys lie a few rows from home. Prefetching follows them this far. */
#define ROWS_FOLLOWED 2

UNLOCKED_HINT HOT_PATH void cache_hash_key(struct cache_key *key) {
    key->hash = hash_key(key->name);
    key->home = assoc_home(stripe_for(key->hash), key->hash);
    __builtin_prefetch(key->home);
    prefetch_to_write(stripe_for(key->hash));
}

/* Returns whether the search is over. */
ALWAYS_INLINE bool prefetch_items(const struct bucket *bucket, uint64_t hash) {
    slot_set matches = bucket_match(bucket, assoc_tag(hash));
    FOR_EACH_SLOT (index, matches)
        prefetch_bytes(bucket_item(bucket, index), standing_size_bound(bucket->standing[index]));
    /* A lookup goes on if the key may have overflowed, and a store if there is no room here. */
    return matches != 0 || (bucket->overflow[hash_lane(hash)] == 0 && !bucket_is_full(bucket));
}

UNLOCKED_HINT void cache_prefetch(const struct cache_key *const *keys, size_t count) {
    const struct cache_key *displaced[CACHE_BATCH];
    const struct bucket *end = table.buckets + assoc_rows() * table.pitch;
    for (size_t row = 0; row <= ROWS_FOLLOWED && count > 0; row++) {
        size_t left = 0;
        for (size_t i = 0; i < count; i++) {
            const struct bucket *bucket = keys[i]->home + row * table.pitch;
            if (!prefetch_items(bucket, keys[i]->hash) && bucket + table.pitch < end) {
                __builtin_prefetch(bucket + table.pitch);
                displaced[left++] = keys[i];
            }
        }
        keys = displaced;
        count = left;
    }
}
