/* history.h: the 16 bits that each slot of the table keeps about its key for eviction: the item's
 * size class, how often the key was used, and a stamp that says in which generation it was last
 * used. A key's age is the number of generations since then. engine/policy.h explains generations.
 *
 * Threads: any. A history in the table is changed only under its stripe's lock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/util.h"

/* Size classes are half an octave wide up to 1 KB, and an octave from there. They are not the slab
 * classes. */
#define POLICY_SIZES 16
#define POLICY_USES 8  /* the count of uses stops at 7 */
#define POLICY_AGES 16 /* age classes, which widen with age */
#define POLICY_STAMPS 512
/* A key's kind is its size class together with its count of uses. Compression's kinds of value are
 * something else. */
#define POLICY_KINDS (POLICY_SIZES * POLICY_USES)

/* A history is (size class * POLICY_USES + uses) * POLICY_STAMPS + stamp. */
_Static_assert((POLICY_KINDS * POLICY_STAMPS) == UINT16_MAX + 1, "a history fills 16 bits");

/* Older keys are set back to this age from time to time, so that their stamps never wrap. */
#define AGE_OLDEST 256
/* No key gets this old. A stamp that seems so comes from a thread that has already seen a later
 * generation, and it counts as new. */
#define AGE_WRAPPED 480

/* The first age of each age class, and the end of the last. */
extern const uint16_t age_class_starts[POLICY_AGES + 1];

/* Keys in this many of the first age classes count as young (engine/policy.h). In a cache that is
 * mostly written, a key stays young until a quarter of the memory has been stored after it. */
#define POLICY_YOUNG_CLASSES 5

/* A rank says how much a key is worth keeping. It is a positive float, held as the integer with the
 * same bits. Such integers have the same order as the floats, and adding RANK_OCTAVE to one doubles
 * its float. */
#define RANK_OCTAVE (1 << 23)
#define RANK_LEARNED_MAX (127 * RANK_OCTAVE) /* 1.0; the young rank higher */
#define RANK_MAX (137 * RANK_OCTAVE)         /* 1024.0 */

/* What the policy publishes for requests and sweeps. It changes a few times in a generation. */
extern struct policy {
    _Atomic size_t memory; /* the memory by which generations are measured */
    _Atomic uint32_t generation;
    _Atomic uint32_t protected_ages;          /* keys younger than this are protected */
    _Atomic uint8_t age_class[POLICY_STAMPS]; /* by stamp */
    _Atomic uint32_t rank[POLICY_KINDS][POLICY_AGES];
} policy;

ALWAYS_INLINE unsigned age_class_width(unsigned age_class) {
    return age_class_starts[age_class + 1] - age_class_starts[age_class];
}

/* An item of this size class is smaller than this, unless the class is the last. */
ALWAYS_INLINE size_t size_class_bound(unsigned size_class) {
    static const uint32_t bounds[POLICY_SIZES] = {48,  64,   96,   128,  192,  256,   384,   512,
                                                  768, 1024, 2048, 4096, 8192, 16384, 32768, 65536};
    return bounds[size_class];
}

/* Reading a history */

ALWAYS_INLINE unsigned history_kind(uint16_t history) {
    return history / POLICY_STAMPS;
}

ALWAYS_INLINE unsigned history_uses(uint16_t history) {
    return history_kind(history) % POLICY_USES;
}

ALWAYS_INLINE size_t history_size_bound(uint16_t history) {
    return size_class_bound(history_kind(history) / POLICY_USES);
}

ALWAYS_INLINE unsigned history_age(uint16_t history, uint32_t generation) {
    return (generation - history) % POLICY_STAMPS;
}

ALWAYS_INLINE unsigned history_age_class(uint16_t history) {
    return load_relaxed(&policy.age_class[history % POLICY_STAMPS]);
}

ALWAYS_INLINE uint32_t history_rank(uint16_t history) {
    return load_relaxed(&policy.rank[history_kind(history)][history_age_class(history)]);
}

/* Making a history */

/* For an item of `size` bytes that was last used `age` generations ago. */
uint16_t history_of(size_t size, unsigned uses, unsigned age);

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

/* Whether a hit would leave the history as it is. For a hot key it does, so such a hit needs only
 * policy_count_current_hit() and writes nothing that other threads read. */
ALWAYS_INLINE bool history_is_current(uint16_t history) {
    return history % (POLICY_USES * POLICY_STAMPS) ==
           (POLICY_USES - 1) * POLICY_STAMPS + load_relaxed(&policy.generation) % POLICY_STAMPS;
}
