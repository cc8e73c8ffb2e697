/* policy.h: which items are worth their memory.
 *
 * Each slot of the table keeps a 16-bit history of its key: the item's size, how often it was used,
 * and a stamp that says when it was last used. From the history alone, the policy gives the key a
 * rank. engine/evict.c evicts the lowest ranks first.
 *
 * Time is counted in generations. One ends when a 32nd of the memory has been filled anew, or when
 * a quarter of it has been used again. A key's age is the number of generations since its stamp.
 * The age decides how the key is treated:
 *
 *   protected  Less than a quarter of the memory has been stored or read since. The key is not
 *              evicted. This is the guarantee of doc/memory.md.
 *   young      It ranks above all older keys, and among young keys the newest ranks highest.
 *   older      Its rank is the hits that keys with the same history have been seen to bring.
 *
 * The learning follows LHD (Beckmann, Chen and Cidon, "LHD: Improving Cache Hit Rate by Maximizing
 * Hit Density", NSDI 2018). It differs in that evicted keys leave ghosts, whose hits count too.
 *
 * Threads: any. Each counts in a tally of its own, and whichever ends a generation does the
 * learning. */
#pragma once

#include "base/check.h"
#include "base/stats.h"

#define POLICY_SIZES 16 /* size classes, half an octave apart */
#define POLICY_USES 8   /* the count of uses stops at 7 */
#define POLICY_AGES 16  /* age classes, which widen with age */
#define POLICY_STAMPS 512
/* The first age classes are young. Where stores drive the clock, a key is young until a quarter of
 * the memory has been stored after it, however much has been read. */
#define POLICY_YOUNG_CLASSES 5
/* A kind is a size class together with a count of uses. */
#define POLICY_KINDS (POLICY_SIZES * POLICY_USES)

/* A history is (size class * POLICY_USES + uses) * POLICY_STAMPS + stamp. */
_Static_assert((POLICY_KINDS * POLICY_STAMPS) == UINT16_MAX + 1, "a history fills 16 bits");

/* A rank is the bits of a positive float. So ranks compare as integers, and one rises by
 * RANK_OCTAVE when the float doubles. */
#define RANK_OCTAVE (1 << 23)
#define RANK_LEARNED_MAX (127 * RANK_OCTAVE) /* 1.0; the young rank higher */
#define RANK_MAX (137 * RANK_OCTAVE)         /* 1024.0 */

/* One thread's share of the counting. Ready for use when zeroed. */
struct policy_tally {
    /* Bytes of items that the clock has not been told of. */
    size_t filled;        /* that took new memory */
    size_t used;          /* that got a new stamp, the filled ones included */
    size_t report_at;     /* the value of `used` at which to tell the clock */
    uint32_t reported_in; /* the generation of the last report */
    struct policy_tally *next;
    _Atomic uint32_t hits[POLICY_KINDS][POLICY_AGES];
    _Atomic uint32_t ghost_hits[POLICY_KINDS][POLICY_AGES];
};

/* What requests and sweeps read. It changes only a few times in a generation. */
extern struct policy {
    _Atomic size_t memory; /* the bytes that the shares above are shares of */
    _Atomic uint32_t generation;
    _Atomic uint32_t protected_ages;          /* keys younger than this are protected */
    _Atomic uint8_t age_class[POLICY_STAMPS]; /* by stamp */
    _Atomic uint32_t rank[POLICY_KINDS][POLICY_AGES];
} policy;

void policy_init(void);
void policy_add_tally(struct policy_tally *tally);

/* How much an item's size counts against it under --size-weight: a rank is hits divided by this. */
float policy_cost_of(size_t bytes);

/* Reading a history */

ALWAYS_INLINE unsigned history_age(uint16_t history, uint32_t generation) {
    return (generation - history) % POLICY_STAMPS;
}

ALWAYS_INLINE unsigned history_age_class(uint16_t history) {
    return load_relaxed(&policy.age_class[history % POLICY_STAMPS]);
}

ALWAYS_INLINE unsigned history_uses(uint16_t history) {
    return history / POLICY_STAMPS % POLICY_USES;
}

ALWAYS_INLINE uint32_t history_rank(uint16_t history) {
    return load_relaxed(&policy.rank[history / POLICY_STAMPS][history_age_class(history)]);
}

/* An item with this history is smaller than this, unless it is of the last size class. */
ALWAYS_INLINE size_t history_size_bound(uint16_t history) {
    static const uint16_t bounds[POLICY_SIZES] = {48,  64,   96,   128,  192,  256,  384,  512,
                                                  768, 1024, 1536, 2048, 3072, 4096, 6144, 8192};
    return bounds[history / (POLICY_STAMPS * POLICY_USES)];
}

/* Making a history */

/* For an item of `size` bytes that was last used `age` generations ago. */
uint16_t history_of(size_t size, unsigned uses, unsigned age);

/* Any history of this kind. */
ALWAYS_INLINE uint16_t history_of_kind(unsigned kind) {
    return (uint16_t)(kind * POLICY_STAMPS);
}

/* The same uses and stamp, for an item that now takes `size` bytes of memory. */
ALWAYS_INLINE uint16_t history_resized(uint16_t history, size_t size) {
    unsigned per_size = POLICY_USES * POLICY_STAMPS;
    return (uint16_t)(history_of(size, 0, 0) / per_size * per_size + history % per_size);
}

/* The same key, as last used `age` generations ago. */
ALWAYS_INLINE uint16_t history_renewed(uint16_t history, unsigned age) {
    return (uint16_t)(history - history % POLICY_STAMPS +
                      (load_relaxed(&policy.generation) - age) % POLICY_STAMPS);
}

/* Counting. Those that change a history need its stripe's lock. */

/* Whether a hit would leave the history as it is. For a hot key it does, so such a hit needs only
 * policy_count_hit() and writes nothing that other threads read. */
ALWAYS_INLINE bool history_is_current(uint16_t history) {
    return history_uses(history) == POLICY_USES - 1 && history == history_renewed(history, 0);
}

ALWAYS_INLINE void policy_count_hit(struct policy_tally *tally, uint16_t history) {
    add_relaxed(&tally->hits[history / POLICY_STAMPS][history_age_class(history)], 1);
}

/* Stamps an item of `size` bytes as used now. */
ALWAYS_INLINE void policy_renew(struct policy_tally *tally, uint16_t *history, size_t size) {
    uint16_t renewed = history_renewed(*history, 0);
    if (*history != renewed) {
        *history = renewed;
        tally->used += size;
    }
}

ALWAYS_INLINE void policy_add_use(struct policy_tally *tally, uint16_t *history, size_t size) {
    if (history_uses(*history) < POLICY_USES - 1)
        *history += POLICY_STAMPS;
    policy_renew(tally, history, size);
}

ALWAYS_INLINE void policy_hit(struct policy_tally *tally, uint16_t *history, size_t size) {
    policy_count_hit(tally, *history);
    policy_add_use(tally, history, size);
}

/* A miss that would have been a hit if the key had been kept. */
ALWAYS_INLINE void policy_hit_ghost(struct policy_tally *tally, uint16_t *history) {
    add_relaxed(&tally->ghost_hits[*history / POLICY_STAMPS][history_age_class(*history)], 1);
    policy_add_use(tally, history, 0);
}

/* Counts the growth of a key's item from `old_size`, which is 0 for a new key. */
ALWAYS_INLINE void policy_fill(struct policy_tally *tally, size_t old_size, size_t size) {
    tally->filled += size - MIN(size, old_size);
    tally->used += size - MIN(size, old_size);
}

/* The clock. Call these with no stripe locked. */

bool policy_report(struct policy_tally *tally);

/* For the end of each operation that may have counted bytes. True if a survey is due. */
ALWAYS_INLINE bool policy_keep_up(struct policy_tally *tally) {
    return unlikely(tally->used > tally->report_at) && policy_report(tally);
}

/* Says how much memory there is for keys that eviction may take. */
void policy_set_memory(size_t bytes);

/* What the policy has seen of the items with each kind and age class, for engine/sizing.c. */
struct policy_survey {
    float bytes[POLICY_KINDS][POLICY_AGES]; /* from a sample, so only their ratios have meaning */
    float hits[POLICY_KINDS][POLICY_AGES];
    uint32_t learned_rank[POLICY_KINDS][POLICY_AGES]; /* of the young too, as if they were not */
};

/* Hands over what was seen since the last survey: in whole generations, or else `up_to_now`. */
void policy_take_survey(struct policy_survey *survey, bool up_to_now);
