/* fairness.h: keeps any one size of item from paying for the others' hits.
 *
 * Ranking by hits alone would take memory from a size whose keys return seldom, such as sessions
 * among popular rows, and that size would then miss more than it does in memcached. So each band of
 * sizes has an account against a plain LRU with memcached's overheads. It is charged the hits that
 * its evictions cost and the LRU would have had, and credited those that come too late for the LRU.
 * While a band is in debt, its keys rank higher for as long as the LRU would keep them.
 *
 * Locks: call under the policy's. */
#pragma once

#include "engine/evidence.h"

/* A band is a pair of size classes. */
#define POLICY_BANDS (POLICY_SIZES / 2)

/* The hits per generation that a waiting key brings. */
struct rates {
    float of[POLICY_BANDS][POLICY_USES][POLICY_AGES];
};

void fairness_init(void);

/* Settles the accounts for one generation. */
void fairness_update(const struct evidence *evidence, const struct rates *rates);

/* The factor for the ranks of this band and age class: 1 or more. */
float fairness_boost(unsigned band, unsigned age);
