/* history.h: what threads saw of one key, and whether any single order of their calls explains it.
 *
 * Evictions are recorded too, so a key that vanishes without one is a fault. */
#pragma once

#include "base/buf.h"
#include "cache.h"

#define HISTORY_LANES 7

enum call_kind {
    CALL_GET,
    CALL_EXPIRE, /* a get that touches the item to death */
    CALL_SET,
    CALL_CAS,
    CALL_APPEND,
    CALL_INCR, /* by one */
    CALL_DELETE,
    CALL_FLUSH,
    CALL_EVICT,
};

struct call {
    enum call_kind kind;
    enum cache_status status;
    uint64_t began, ended;
    struct str value;  /* what it offered */
    uint64_t compared; /* CALL_CAS */
    uint64_t cas;      /* that it read or wrote */
    uint64_t digest;   /* of the value that it read */
    uint64_t number;   /* CALL_INCR's answer */
};

/* A lane holds calls that did not overlap, in order. One thread at a time may add to it. */
struct history {
    struct buf lanes[HISTORY_LANES];
};

/* The digest of some bytes, followed by these. That of no bytes is 0. */
uint64_t digest_more(uint64_t digest, struct str bytes);

void history_add(struct history *history, unsigned lane, const struct call *call);

/* NULL past the lane's end. */
struct call *history_call(const struct history *history, unsigned lane, size_t index);

bool history_is_linearizable(const struct history *history);
void history_free(struct history *history);
