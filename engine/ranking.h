/* ranking.h: turns the evidence (engine/evidence.h) into the rank of each history.
 *
 * Keys are grouped by their band of sizes, count of uses and age class. A group's rate is its hits
 * in a generation divided by its keys. A key's worth comes from the rates of the age classes that
 * it has yet to pass through. Its rank is that worth divided by a cost for its size.
 *
 * This follows LHD (Beckmann, Chen and Cidon, "LHD: Improving Cache Hit Rate by Maximizing Hit
 * Density", NSDI 2018). It differs in that evicted keys leave ghosts, whose hits count too, so the
 * policy learns of late hits without keeping any item to wait for them.
 *
 * Locks: call under the policy's lock, unless a function says otherwise. */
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
