/* policy.h: which items are worth their memory.
 *
 * Each key has a history (engine/history.h), and from that alone the policy gives it a rank.
 * engine/evict.c evicts the lowest ranks first.
 *
 * Time is counted in generations. One ends when a 32nd of the memory has been filled anew, or when
 * a quarter of it has been used again. A key's age in generations decides how it is treated:
 *
 *   protected  Less than a quarter of the memory has been stored or read since the key was. It is
 *              not evicted. This is the guarantee of doc/memory.md.
 *   young      It ranks above all older keys, and among young keys the newest ranks highest.
 *   older      Its rank is the hits that keys with the same history have been seen to bring.
 *
 * policy.c keeps the clock. At the end of each generation it gathers what was counted
 * (engine/evidence.h) and has the ranks worked out anew (engine/ranking.h).
 *
 * Threads: any. Each counts in a tally of its own, and whichever ends a generation does the
 *          learning. */
#pragma once

#include "base/check.h"
#include "engine/evidence.h"

void policy_init(void);
void policy_add_tally(struct policy_tally *tally);

/* Counting. Those that change a history need its stripe's lock. */

ALWAYS_INLINE void policy_count(struct policy_tally *tally, enum tallied what, uint16_t history) {
    add_relaxed(&tally->counts[what][history_kind(history)][history_age_class(history)], 1);
}

/* A hit that leaves the history as it is; see history_is_current(). */
ALWAYS_INLINE void policy_count_current_hit(struct policy_tally *tally, uint16_t history) {
    add_relaxed(&tally->counts[TALLY_HITS][history_kind(history)][0], 1);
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
    policy_count(tally, TALLY_HITS, *history);
    policy_add_use(tally, history, size);
}

/* A miss that would have been a hit if the key had been kept. */
ALWAYS_INLINE void policy_hit_ghost(struct policy_tally *tally, uint16_t *history) {
    policy_count(tally, TALLY_GHOST_HITS, *history);
    policy_add_use(tally, history, 0);
}

/* Counts the growth of a key's item from `old_size`, which is 0 for a new key. */
ALWAYS_INLINE void policy_fill(struct policy_tally *tally, size_t old_size, size_t size) {
    tally->filled += size - MIN(size, old_size);
    tally->used += size - MIN(size, old_size);
}

/* Takes back part of such growth, for a new item that has now been compressed. */
ALWAYS_INLINE void policy_refund(struct policy_tally *tally, size_t bytes) {
    tally->refund += bytes;
}

/* The clock. Call these with no stripe locked. */

bool policy_report(struct policy_tally *tally);

/* Call it at the end of each operation that may have counted bytes. It reports them to the clock
 * once there are enough. If it returns true, the caller must call sizing_survey(). */
ALWAYS_INLINE bool policy_keep_up(struct policy_tally *tally) {
    return unlikely(tally->used > tally->report_at) && policy_report(tally);
}

/* Says how much memory there is for keys that eviction may take. */
void policy_set_memory(size_t bytes);

/* What the policy has seen of the items with each kind and age class, for engine/sizing.c. */
struct policy_survey {
    float bytes[POLICY_KINDS][POLICY_AGES]; /* from a sample, so only their ratios have meaning */
    uint32_t hits[POLICY_KINDS][POLICY_AGES];
    uint32_t learned_rank[POLICY_KINDS][POLICY_AGES]; /* of the young too, as if they were not */
};

/* Hands over what was seen since the last survey. The bytes are from the generations that have
 * ended, and with `up_to_now` from a fresh census too. */
void policy_take_survey(struct policy_survey *out, bool up_to_now);
