/* ranking.h: turns the evidence into the rank of each history.
 *
 * For each band of sizes, count of uses and age class, the hits that came divided by the keys that
 * waited for one give a rate. A key is worth the rates that lie ahead of it, and its rank is that
 * worth divided by a cost for its size.
 *
 * This follows LHD (Beckmann, Chen and Cidon, "LHD: Improving Cache Hit Rate by Maximizing Hit
 * Density", NSDI 2018). It differs in that evicted keys leave ghosts, whose hits count too, so the
 * policy learns of late hits without keeping any item to wait for them.
 *
 * Locks: call under the policy's, unless a function says otherwise. */
#pragma once

#include "engine/evidence.h"

/* Publishes the ranks that hold before there is any evidence. */
void ranking_init(void);

/* Learns from one generation, and publishes new ranks. */
void ranking_update(const struct evidence *evidence);

/* The rank that has been learned. A young key has one too, though it is not published. */
uint32_t ranking_learned(unsigned kind, unsigned age);

/* How much an item's size counts against it under --size-weight. Needs no lock. */
float ranking_cost_of(size_t bytes);
