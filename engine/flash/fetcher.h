/* fetcher.h: fetching records from flash, without blocking the thread that wants them.
 *
 * A fetch is the reading of one record. Each thread has a fetcher, which owns its fetches, and each
 * client has a set of the fetches that are for it.
 *
 * A request that needs a record asks for a fetch, and waits. The thread starts its fetches
 * together, once it has run all the requests that were ready. When the record is in memory the
 * request is woken, runs again, and this time finds its fetch done. Requests further on in the same
 * batch have their records fetched ahead.
 *
 * A fetcher holds no more than its share of --buffer-memory, or one record if that is larger.
 * Waiting for that memory cannot deadlock: a read always ends or times out, a fetch that a request
 * has been woken for is used at once, and any other that is done can be dropped.
 *
 * Threads: a fetcher and its fetches belong to one thread. Locks: fetcher_submit(),
 * fetcher_collect() and fetcher_wait() are called with none; the others may be called under a
 * stripe's. */
#pragma once

#include "base/list.h"
#include "base/stats.h"
#include "engine/flash/aio.h"
#include "engine/flash/client.h"
#include "engine/flash/record.h"

enum fetch_state { FETCH_QUEUED, FETCH_READING, FETCH_DONE, FETCH_FAILED };

struct fetch {
    struct list_link in_set, in_fetcher;
    struct fetch_set *set; /* NULL once nobody wants it */
    enum fetch_state state;
    bool in_kernel; /* The kernel may still write to `memory`, even if the fetch has timed out. */
    /* Whether the value was asked for, and whether it is read: a small record is read whole in any
     * case. */
    bool wants_value, has_value;
    struct record_place place;
    size_t length; /* of what is to be read, from the record's start */
    char *memory;
    struct aio_read read;
    struct record record; /* once it is done; points into `memory` */
};

struct fetcher_hooks {
    void (*wake)(struct fetch_set *set);
    /* Asks for a call of fetcher_submit() soon. A thread that uses fetcher_wait() needs none. */
    void (*schedule)(void *context);
    void *context;
};

struct fetcher {
    struct aio_queue queue;
    struct fetcher_hooks hooks;
    struct stats *stats;
    struct list queued, reading, ended; /* each has the oldest first */
    struct fetch *spent;                /* the last one given to fetcher_spend() */
    size_t promised;         /* bytes for all of its fetches, also those that are queued */
    _Atomic size_t held;     /* bytes of memory that they have; other threads read this */
    _Atomic unsigned active; /* reads in the kernel; other threads read this too */
    unsigned depth;
    uint64_t progress_ms;
    bool scheduled;
    bool stalled; /* the disk has stopped answering, so fetches fail at once */
} __attribute__((aligned(CACHE_LINE)));

/* Sets errno on failure. Close it in either case. */
bool fetcher_open(struct fetcher *fetcher, unsigned depth, struct stats *stats);
void fetcher_close(struct fetcher *fetcher);

/* The record that a fetch is for. */
struct fetch_request {
    struct record_place place;
    size_t size; /* an upper bound, from the index */
    bool value;  /* false if what comes before the value will do */
};

/* The set's fetch for that record, or NULL. */
struct fetch *fetcher_find(const struct fetch_set *set, struct fetch_request request);

/* Returns the set's fetch for that record, which it queues if there is none. If that has not ended,
 * the set is woken when it has. NULL without memory. */
struct fetch *fetcher_ask(struct fetcher *fetcher, struct fetch_set *set,
                          struct fetch_request request);

/* Call it when the set's client waits for something other than the disk. Its finished fetches may
 * then be dropped, if other clients need the memory. */
void fetcher_resume(struct fetcher *fetcher, struct fetch_set *set);

/* Queues a fetch that the set will probably ask for, if memory is plentiful. */
bool fetcher_ask_ahead(struct fetcher *fetcher, struct fetch_set *set,
                       struct fetch_request request);

static inline bool fetch_has_ended(const struct fetch *fetch) {
    return fetch->state >= FETCH_DONE;
}

/* Gives up a fetch that has ended. Its record stays valid until the next call of this function, of
 * fetcher_submit() or of fetcher_wait(). */
void fetcher_spend(struct fetcher *fetcher, struct fetch *fetch);

/* Gives up all of a set's fetches. */
void fetcher_forget(struct fetcher *fetcher, struct fetch_set *set);

/* Starts the fetches that there is memory for. */
void fetcher_submit(struct fetcher *fetcher);

/* Collects the finished reads and wakes their clients. Call it when the queue's signal is written,
 * and also once a second, so that a stalled disk is noticed. */
void fetcher_collect(struct fetcher *fetcher);

/* Blocks until the fetch that the set last asked for has ended. */
void fetcher_wait(struct fetcher *fetcher, struct fetch_set *set);
