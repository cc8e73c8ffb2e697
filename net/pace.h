/* pace.h: how a worker divides its time between requests and chores (see cache.h).
 *
 * After each round of requests it does chores for a few microseconds, and then looks for requests
 * again. It also measures how much of its time the requests take, and tells the cache when that is
 * nearly all. The measure is CPU time, so a worker that gets only part of a core is never found
 * overloaded. Counting the time that it waits for the core would mistake a client there for load.
 *
 * Threads: each worker has its own, and makes every call. */
#pragma once

#include "cache.h"

/* The period that is being measured. Ready for use when zeroed. */
struct pace {
    uint64_t ends_ms; /* by cache_now_ms() */
    uint64_t began_ns;
    uint64_t cpu_ns; /* the thread's CPU time at the start, plus the time of its chores since */
    bool overloaded; /* in the period before */
};

/* For after a round of requests. Returns whether chores are left, so that the worker must not
 * sleep. */
bool pace_after_round(struct pace *pace, struct cache_ctx *ctx);
