/* worker.h: what one worker thread owns. Its connections share its input buffer and its reply, and
 * keep only what is left over at the end of their turn. */
#pragma once

#include <event2/event.h>
#include <pthread.h>

#include "net/busy.h"
#include "net/disk.h"
#include "net/parking.h"
#include "net/wakeups.h"
#include "request.h"

struct worker {
    pthread_t thread;
    bool running;
    struct event_base *base;
    struct cache_ctx *ctx;
    struct stats *stats;
    int notify_pipe[2];
    struct event *notify_event;
    struct udp *udp;

    /* The lock guards the list alone, which `stats conns` reads from other threads. */
    pthread_mutex_t conns_lock;
    struct list conns;

    /* Whether the last large value came without a stall. A new connection is then trusted to do the
     * same, as many clients open one for each request. */
    bool trusts_newcomers;

    struct busy_pool busy_pool;
    struct wakeups wakeups;
    struct parking parking;
    struct disk disk;
    struct reply reply;
    struct batch_room batches;
    char input[INBOX_SHARED_BYTES];
};
