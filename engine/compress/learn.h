/* learn.h: the learner, which decides what is compressed and with which dictionary.
 *
 * It follows the workers' notes. When memory is nearly full and a kind is in demand, it holds a
 * trial: it samples the kind's values from the cache, trains a dictionary on most of them, and
 * compares it on the others with the dictionaries that exist. The new one is kept only if it saves
 * more memory than it takes.
 *
 * Threads: one, the same that runs cache_upkeep(). Locks: call with none held. */
#pragma once

#include "engine/context.h"

/* Does a little work, and returns whether there is more to do now. */
bool learn_step(struct cache_ctx *ctx);

/* Frees the dictionaries and forgets all that was learned, while no other thread runs. */
void learn_destroy(void);
