/* A lookup misses the processor's cache twice: at the bucket and at the item. One by one, those
 * waits are most of a batch's cost. Started together, they overlap.
 *
 * Each prefetch may also need a walk of the page tables, and those overlap only if the prefetches
 * follow each other closely. So the addresses are worked out first, and fetched in a loop that does
 * nothing else. */
#include "engine/flash/state.h"

/* In a full table some keys overflow a few rows from home. Prefetching follows them this far. */
#define ROWS_FOLLOWED 8
/* A new key whose home is full will look at about this many more for room. */
#define ROWS_FOR_ROOM 4

struct search {
    const struct bucket *home;
    uint64_t hash;
    uint32_t rows; /* to look at below the home */
};

/* Items that are to be fetched. A key seldom has more than one that may be its own. */
struct candidates {
    size_t count;
    struct {
        const struct item *item;
        size_t size;
    } all[CACHE_BATCH + BUCKET_SLOTS];
};

/* Adds the bucket's items that have the key's tag, and returns whether it has any. */
ALWAYS_INLINE bool add_candidates(struct candidates *list, const struct bucket *bucket,
                                  uint64_t hash) {
    slot_set matches = bucket_match(bucket, assoc_tag(hash));
    size_t count = MIN(list->count, CACHE_BATCH);
    FOR_EACH_SLOT (index, matches) {
        list->all[count].item = bucket_item(bucket, index);
        list->all[count++].size = history_size_bound(bucket->history[index]);
    }
    list->count = count;
    return matches != 0;
}

ALWAYS_INLINE void fetch_candidates(struct candidates *list) {
    for (size_t i = 0, count = list->count; i < count; i++)
        prefetch_bytes(list->all[i].item, list->all[i].size, TO_READ);
    list->count = 0;
}

/* The key has overflowed, or it is absent and as a rule about to be stored. */
ALWAYS_INLINE void fetch_rows_below(struct search *search) {
    const struct bucket *home = search->home;
    if (unlikely(flash_tier.threads))
        index_prefetch(search->hash);
    search->rows =
        MIN(overflow_reach(home->overflows[hash_overflow_index(search->hash)]), ROWS_FOLLOWED);
    for (uint32_t row = MAX(search->rows, bucket_is_full(home) ? ROWS_FOR_ROOM : 0); row > 0; row--)
        prefetch_to_read(home + row * table.pitch);
}

UNLOCKED_HINT void cache_prefetch(const struct cache_key *const *keys, size_t count) {
    struct search searches[CACHE_BATCH];
    struct candidates candidates;
    candidates.count = 0;
    for (size_t i = 0; i < count; i++) {
        searches[i].hash = keys[i]->hash;
        searches[i].home = assoc_home(stripe_for(searches[i].hash), searches[i].hash);
    }
    for (size_t i = 0; i < count; i++)
        prefetch_to_read(searches[i].home);
    for (size_t i = 0; i < count; i++)
        prefetch_to_read(stripe_for(searches[i].hash));

    size_t not_at_home = 0;
    for (size_t i = 0; i < count; i++) {
        if (!add_candidates(&candidates, searches[i].home, searches[i].hash))
            searches[not_at_home++] = (struct search){searches[i].home, searches[i].hash, 0};
    }
    for (size_t i = 0; i < not_at_home; i++)
        fetch_rows_below(&searches[i]);
    fetch_candidates(&candidates);

    const struct bucket *end = table.buckets + assoc_bucket_count();
    for (struct search *search = searches; search < searches + not_at_home; search++) {
        const struct bucket *bucket = search->home + table.pitch;
        while (search->rows-- > 0 && bucket < end &&
               !add_candidates(&candidates, bucket, search->hash))
            bucket += table.pitch;
    }
    fetch_candidates(&candidates);
}
