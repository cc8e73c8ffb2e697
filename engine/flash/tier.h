/* tier.h: the flash tier, which keeps items on disk that RAM has no room for.
 *
 * An item that eviction gives up is appended to a page of the flash files, and only a 16-byte index
 * entry stays in RAM. A request for it waits while its record is read, and other clients go on.
 * From the bottom up, this folder holds:
 *
 *   device, pages     the files, and the state of their pages
 *   record            an item's layout on flash
 *   appender          write buffers, and the thread that writes them
 *   aio, fetcher      reads, which each worker starts and collects for itself
 *   index             where each key is
 *   rescue, reclaim   the thread that frees pages
 *   lookup, survey    flashed items as operations and walks see them
 *   demote, recall    moving an item to flash, and back
 *   saved_index       a warm restart
 *   tier              opening and closing, upkeep, and what cache.h offers the daemon */
#pragma once

#include "engine/context.h"

/* Opens the tier that settings.ext_path describes. The last context becomes reclaim's. Logs why it
 * failed. Close it in either case; that does nothing if it was never opened. */
bool flash_open(void);
void flash_close(void);

/* Does one short step of background work, and returns whether there is more to do now. */
bool flash_upkeep(struct cache_ctx *ctx);

/* Ends the reads and waits of a client that has gone. */
void flash_forget_client(struct cache_ctx *ctx, struct cache_client *client);

/* Stops reclaim, and then checks the index as cache_verify() does. Reclaim goes on afterwards. */
const char *flash_verify(void);
