/* policy.h: which items are worth their memory.
 *
 * Each slot of the table has a 16-bit history: its key's size, how often it was hit, and when it
 * was last used. For each combination of the three, the policy counts the hits that come and takes
 * a census of the keys that wait for one, ghosts included. From these it learns the hits per byte
 * that keeping such a key would bring, which is its rank. Lowest ranks are evicted first.
 *
 * Time here is turnover: a generation passes whenever a 32nd of the memory has been filled anew.
 *
 * Threads: any. Learning is done by whichever thread ends a generation. */
#pragma once

#include "base/stats.h"

#define POLICY_SIZES 16 /* half an octave apart */
#define POLICY_USES 8
#define POLICY_AGES 16 /* ever wider */
#define POLICY_STAMPS 512
#define POLICY_KINDS (POLICY_SIZES * POLICY_USES)

/* A history is (size * POLICY_USES + uses) * POLICY_STAMPS + the generation of the last use. */
_Static_assert(POLICY_KINDS *POLICY_STAMPS == UINT16_MAX + 1, "a history fills 16 bits");

/* One thread's share of the counting. Ready for use when zeroed. */
struct policy_tally {
    _Atomic uint32_t hits[POLICY_KINDS][POLICY_AGES];
    size_t filled; /* bytes that the policy's clock has not been told of */
    size_t worth_reporting;
    struct policy_tally *next;
};

/* What every lookup and sweep reads, and only the end of a generation writes. */
extern struct policy {
    _Atomic uint32_t generation;
    uint8_t age_class[POLICY_STAMPS];
    /* The bits of a positive float, so they compare as integers and rise by RANK_OCTAVE when the
     * float doubles. */
    _Atomic uint32_t rank[POLICY_KINDS][POLICY_AGES];
} policy;

#define RANK_OCTAVE (1 << 23)

void policy_init(void);
void policy_add_tally(struct policy_tally *tally);

ALWAYS_INLINE unsigned history_age(uint16_t history, uint32_t generation) {
    return (generation - history) % POLICY_STAMPS;
}

ALWAYS_INLINE unsigned history_uses(uint16_t history) {
    return history / POLICY_STAMPS % POLICY_USES;
}

/* The same key, as last used `age` generations ago. */
ALWAYS_INLINE uint16_t history_renewed(uint16_t history, unsigned age) {
    return (uint16_t)(history - history % POLICY_STAMPS +
                      (load_relaxed(&policy.generation) - age) % POLICY_STAMPS);
}

/* Among equals, the older key ranks lower. */
ALWAYS_INLINE uint32_t history_rank(uint16_t history, uint32_t generation) {
    unsigned age = history_age(history, generation);
    return load_relaxed(&policy.rank[history / POLICY_STAMPS][policy.age_class[age]]) - age;
}

/* An item of this history is smaller than this, unless it is of the last size. */
ALWAYS_INLINE size_t history_size_bound(uint16_t history) {
    unsigned size = history / (POLICY_STAMPS * POLICY_USES) + 1;
    return (size_t)(2 + size % 2) << (4 + size / 2);
}

/* The history of an item of `size` bytes that was last used `age` generations ago. */
uint16_t history_of(size_t size, unsigned uses, unsigned age);

/* Counts a hit, on an item or a ghost, and renews its history. Under the stripe's lock. */
void policy_hit(struct policy_tally *tally, uint16_t *history);

/* Moves the clock on by what the thread has `filled`, once that is `worth_reporting`. With no
 * stripe locked. */
void policy_advance(struct policy_tally *tally);
