/* worker.h: what one worker thread owns. Its connections share its input buffer and its reply, and
 * keep only what is left over at the end of their turn, so an idle one holds no buffer at all. */
#pragma once

#include <event2/event.h>
#include <pthread.h>

#include "net/budget.h"
#include "net/inbox.h"

#define PARKED_MAX 16
#define PARKED_BYTES_MAX (2 * KB)

/* Connections that have read a short request, and wait for the other ready ones to read theirs. */
struct parking {
    struct event *event; /* made active to run them, behind all that are active already */
    size_t count;
    struct conn *conns[PARKED_MAX];
    char inputs[PARKED_MAX][PARKED_BYTES_MAX];
};

struct worker {
    pthread_t thread;
    bool running;
    struct event_base *base;
    struct cache_ctx *ctx;
    struct stats *stats;
    int notify_pipe[2];
    struct event *notify_event;
    struct udp *udp;

    /* Called after a connection's turn when the buffer budget is spent. */
    void (*on_budget_spent)(struct worker *worker);
    _Atomic bool asked_to_shed;
    struct ledger ledger;

    pthread_mutex_t
        conns_lock; /* guards the list alone, which `stats conns` reads from elsewhere */
    LIST_HEAD(, conn) conns;

    struct parking parking;
    struct reply reply;
    char input[INBOX_LENT_BYTES];
};
