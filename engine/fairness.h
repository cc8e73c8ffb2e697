/* fairness.h: keeps any one size of item from missing more often than it would in memcached.
 *
 * Ranking by hits alone would take memory from a size whose keys return seldom, such as sessions
 * among popular rows. So the policy simulates a plain LRU with memcached's overheads, and each band
 * of sizes has an account that compares the two. A hit that the LRU would have had and we lost is a
 * debt to the band. A hit that we had, on a key too old for the LRU, pays debt back. While a band
 * is owed hits, its keys rank higher for as long as the LRU would keep them.
 *
 * Locks: call under the policy's lock. */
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
