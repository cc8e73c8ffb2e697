/* disk.h: ties the flash tier's reads into a worker's event loop.
 *
 * Requests only queue their reads. Those are started together, after every connection that was
 * ready has had its turn, so that one system call serves them all. The engine wakes the connections
 * when their reads have ended, and they run at once, without another poll of the sockets.
 *
 * Threads: it belongs to its worker. */
#pragma once

#include <event2/event.h>

#include "cache.h"
#include "net/budget.h"
#include "net/wakeups.h"

struct disk {
    struct cache_ctx *ctx;
    struct wakeups *wakeups;
    struct event *signal, *submission; /* NULL without a flash tier */
    struct claim claim;                /* for the reads' memory; it never queues */
};

/* For a zeroed struct. Whether or not it succeeds, disk_free() undoes it. */
bool disk_init(struct disk *disk, struct event_base *base, struct cache_ctx *ctx,
               struct wakeups *wakeups);
void disk_free(struct disk *disk);
