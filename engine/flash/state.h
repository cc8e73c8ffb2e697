/* state.h: what the flash tier's files share, and what it keeps for each thread.
 * tier.h has the overview. */
#pragma once

#include "engine/context.h"
#include "engine/flash/appender.h"
#include "engine/flash/fetcher.h"
#include "engine/flash/index.h"

/* What a thread's cache_ctx points to. That pointer is NULL while the tier is off. */
struct flash_thread {
    struct fetcher fetcher;
    struct fetch *fetch; /* the record of the key that the thread has locked, or NULL */
    bool recall;         /* that item is to return to RAM */
    size_t bytes_hit;    /* served from flash since the last reclaim_note_hits() */

    /* The last record that an operation found for its key. It outlasts `fetch`, because a value is
     * expanded only after its operation has ended. */
    struct {
        uint64_t hash;
        struct record_place place;
    } last_found;

    /* A victim that is too large to be copied under its stripe's lock. */
    struct {
        struct cache_value value; /* `pinned` is NULL if there is none */
        struct record record;
        struct write_room room;
        uint64_t hash;
    } large;

    unsigned spared;     /* small victims that it has passed over in a row */
    bool busy;           /* its last victim stayed in RAM, for want of a write buffer */
    bool discouraged;    /* under -M, flash has refused very many of its victims */
    struct list writers; /* clients that wait for a write buffer */
    /* Asks the appender to write to `fetcher.queue.signal` when a buffer is free. */
    _Atomic bool wants_buffer;

    /* An item without a value, which stands in for the locked key's flashed one. */
    _Alignas(struct item) char stand_in[sizeof(struct item) + CACHE_KEY_MAX + CACHE_LINE];
};

extern struct flash_tier {
    struct flash_thread *threads; /* NULL while it is off */
    _Atomic size_t memory;        /* the part of -m that it takes */
    /* The time of tick 0, in milliseconds since 1970. Records outlive the process and its ticks, so
     * they hold times since 1970. */
    int64_t tick_zero_ms;
    _Atomic bool prefers_large; /* there is room on flash, and much in RAM that could go there */
} flash_tier;
