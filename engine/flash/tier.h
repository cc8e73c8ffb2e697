/* tier.h: the flash tier, which keeps items on disk that RAM has no room for.
 *
 * An item that eviction gives up is appended to a page of the flash files, and only a 16-byte index
 * entry stays in RAM. A request for it waits while its record is read, and other clients go on.
 * Three words recur: a record is an item as it lies on flash, a page is a run of megabytes that is
 * filled and freed as a whole, and a flashed item is one that is on flash and not in RAM.
 *
 * From the bottom up, this folder holds:
 *
 *   disk_thread       starting and stopping threads that may block on the disk
 *   device, pages     the files, and the state of their pages
 *   record            an item's layout on flash
 *   appender          write buffers, and the thread that writes them
 *   aio, fetcher      reads, which each worker starts and collects for itself
 *   index             where each key is
 *   rescue, reclaim   the thread that frees pages
 *   lookup, listing   flashed items as operations and walks see them
 *   demote, recall    moving an item to flash, and back
 *   saved_index       a warm restart
 *   upkeep            background work in RAM
 *   tier              opening and closing, and what cache.h offers the daemon */
#pragma once

#include "engine/context.h"

/* Opens the tier that settings.ext_path describes. The last context becomes reclaim's. Logs why it
 * failed. Call flash_close() in either case. */
bool flash_open(void);

/* Does nothing if the tier was never opened. Returns false if a thread is stuck on the disk. That
 * thread may still use the cache, which must then be left as it is until the process ends. */
bool flash_close(void);

/* Ends the reads and waits of a client that has gone. */
void flash_forget_client(struct cache_ctx *ctx, struct cache_client *client);

/* Stops reclaim, and then checks the index as cache_verify() does. Reclaim goes on afterwards. */
const char *flash_verify(void);
