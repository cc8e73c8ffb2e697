/* upkeep.h: the flash tier's background work in RAM. It makes no call to the disk itself.
 *
 * Ten times a second it has idle write buffers written, fits the index's limit to -m, and decides
 * whether eviction should prefer large items. Under ext_item_age it also walks the table, and moves
 * the items that have gone unused for that long to flash.
 *
 * Threads: the one that runs cache_upkeep(). Locks: call with none held. */
#pragma once

#include "engine/context.h"

/* Once the index and the appender are open. */
void flash_upkeep_init(void);

/* Does one short step, and returns whether there is more to do now. */
bool flash_upkeep(struct cache_ctx *ctx);
