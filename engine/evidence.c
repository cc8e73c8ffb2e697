#include "engine/evidence.h"

#include "assoc.h"

/* In each generation the census covers CENSUS_BUCKETS, or more if that is needed to go round the
 * table within CENSUS_GENERATIONS. On its way it sets very old keys back to AGE_OLDEST, before
 * their stamps wrap around and make them look new. */
#define CENSUS_BUCKETS 512
#define CENSUS_GENERATIONS 96
#define AGE_NEAR_WRAP (AGE_WRAPPED - CENSUS_GENERATIONS - (POLICY_STAMPS - AGE_WRAPPED))

/* The size classes from 1 KB up are too wide to tell an item's size, so one in so many of their
 * items is measured. */
#define FIRST_LARGE_KIND (10 * POLICY_USES)
#define LARGE_ITEMS_PER_MEASURE 32

static struct {
    struct policy_tally *tallies;
    uint32_t gathered[TALLIED][POLICY_KINDS][POLICY_AGES]; /* the sums at the last gathering */
    size_t next_bucket;
    /* Running means, which are 0 before the first measure. */
    float large_sizes[POLICY_KINDS - FIRST_LARGE_KIND][POLICY_AGES];
    unsigned large_items_seen;
} state;

void evidence_init(void) {
    memset(&state, 0, sizeof state);
}

/* Tallies */

void evidence_add_tally(struct policy_tally *tally) {
    tally->next = state.tallies;
    state.tallies = tally;
}

void evidence_sum(enum tallied what, uint32_t sums[POLICY_KINDS][POLICY_AGES]) {
    memset(sums, 0, sizeof state.gathered[what]);
    for (const struct policy_tally *tally = state.tallies; tally; tally = tally->next) {
        for (unsigned kind = 0; kind < POLICY_KINDS; kind++) {
#pragma GCC unroll 16
            for (unsigned age = 0; age < POLICY_AGES; age++)
                sums[kind][age] += load_relaxed(&tally->counts[what][kind][age]);
        }
    }
}

void evidence_gather(struct evidence *evidence) {
    for (enum tallied what = 0; what < TALLIED; what++) {
        evidence_sum(what, evidence->counts[what]);
        for (unsigned kind = 0; kind < POLICY_KINDS; kind++) {
            for (unsigned age = 0; age < POLICY_AGES; age++) {
                evidence->counts[what][kind][age] -= state.gathered[what][kind][age];
                state.gathered[what][kind][age] += evidence->counts[what][kind][age];
            }
        }
    }
}

/* The census */

static void hold_back_stamps(struct bucket *bucket) {
    struct stripe *stripe = assoc_stripe_of(bucket);
    stripe_lock(stripe);
    FOR_EACH_SLOT (index, (uint8_t)~bucket_match(bucket, TAG_EMPTY)) {
        uint16_t *history = &bucket->history[index];
        if (history_age(*history, policy.generation) > AGE_OLDEST)
            *history = history_renewed(*history, AGE_OLDEST);
    }
    stripe_unlock(stripe);
}

static void measure_large_item(struct slot slot, uint16_t history) {
    float *mean =
        &state.large_sizes[history_kind(history) - FIRST_LARGE_KIND][history_age_class(history)];
    if (*mean > 0 && ++state.large_items_seen % LARGE_ITEMS_PER_MEASURE != 0)
        return;
    struct stripe *stripe = assoc_stripe_of(slot.bucket);
    stripe_lock(stripe);
    const struct item *item = slot_item(slot);
    if (item) {
        float size = (float)item_size(item);
        *mean = *mean > 0 ? *mean + (size - *mean) / 8 : size;
    }
    stripe_unlock(stripe);
}

UNLOCKED_HINT static void count_bucket(struct key_census *census, struct bucket *bucket) {
    uint32_t generation = load_relaxed(&policy.generation);
    bool near_wrap = false;
    FOR_EACH_SLOT (index, bucket_items(bucket)) {
        uint16_t history = bucket->history[index];
        census->items[history_kind(history)][history_age_class(history)]++;
        near_wrap |= history_age(history, generation) >= AGE_NEAR_WRAP;
        if (unlikely(history_kind(history) >= FIRST_LARGE_KIND))
            measure_large_item((struct slot){bucket, index}, history);
    }
    FOR_EACH_SLOT (index, bucket_match(bucket, TAG_GHOST)) {
        uint16_t history = bucket->history[index];
        /* A key that has expired waits for no hit. */
        census->ghosts[history_kind(history)][history_age_class(history)] +=
            bucket_ghost(bucket, index) == GHOST_EVICTED;
        near_wrap |= history_age(history, generation) >= AGE_NEAR_WRAP;
    }
    if (near_wrap)
        hold_back_stamps(bucket);
}

size_t evidence_census_quota(void) {
    return MAX(CENSUS_BUCKETS, assoc_bucket_count() / CENSUS_GENERATIONS);
}

void evidence_take_census(struct key_census *census, size_t bucket_count) {
    size_t table_size = assoc_bucket_count();
    census->buckets += bucket_count;
    while (bucket_count-- > 0) {
        if (state.next_bucket >= table_size)
            state.next_bucket = 0;
        count_bucket(census, &table.buckets[state.next_bucket++]);
    }
}

float evidence_item_size(unsigned kind, unsigned age) {
    if (kind >= FIRST_LARGE_KIND)
        return state.large_sizes[kind - FIRST_LARGE_KIND][age];
    unsigned size_class = kind / POLICY_USES;
    size_t lowest = size_class > 0 ? size_class_bound(size_class - 1) : sizeof(struct item);
    return (float)(lowest + size_class_bound(size_class)) / 2;
}
