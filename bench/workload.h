/* workload.h: which keys the load generator asks for, and what it does with them. */
#pragma once

#include "bench/link.h"
#include "bench/wire.h"

enum operation { OP_GET, OP_SET, OP_MISS, OP_INCR, OP_TOUCH, OP_APPEND, OP_DELETE, OP_CAS };

enum { VALUE_SIZES = 1021 };

struct workload {
    enum protocol protocol;
    enum operation operation;
    struct str key_stem;
    size_t keys;
    size_t depth;        /* requests in a batch */
    size_t keys_per_get; /* in one request */
    size_t set_percent;  /* of the requests of OP_GET */
    size_t ttl;
    bool counters; /* every value is COUNTER_START */
    bool records;  /* values come from record_of() */
    uint32_t value_sizes[VALUE_SIZES];
    uint64_t random;

    /* With `each_once`, keys are taken at places `next` to `end` of `order`, or are those numbers
     * themselves if it is NULL. Otherwise they are drawn at random. */
    bool each_once;
    size_t next, end;
    const uint32_t *order;
    uint64_t *cas; /* by place, for OP_CAS */
};

/* Spreads value sizes from `low` to `high`, with as many in each power of ten. */
void workload_set_sizes(struct workload *work, size_t low, size_t high);

static inline bool workload_finished(const struct workload *work) {
    return work->each_once && work->next == work->end;
}

/* Adds the next requests to `batch`, and returns how many keys they name. */
size_t workload_next(struct workload *work, struct batch *batch);

/* Asks the server for the CAS of each key from `next` to `end`. */
void workload_read_cas(struct workload *work, const struct endpoint *server);
