/* ladder.h: what becomes of an item that the eviction policy has given up.
 *
 * A value is held plain, compressed or on flash, and each rung takes less memory than the one
 * above it. A victim moves down to the next rung that will have it, and leaves the cache only when
 * none will.
 *
 * The choice is made under the victim's lock. Work that is too slow for that is left for
 * ladder_finish(). */
#pragma once

#include "engine/entry.h"

/* Frees some memory without taking a victim, by compressing an item. Returns whether it did. Call
 * it with no lock held. */
bool ladder_make_room(struct cache_ctx *ctx);

/* Takes a victim, dead or alive, whose stripe is locked. */
void ladder_demote(struct entry *victim);

/* Call it after each ladder_demote(), once the stripe is unlocked. */
void ladder_finish(struct cache_ctx *ctx);
