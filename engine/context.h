/* context.h: what the engine keeps for each thread, so that threads share as little as they can. */
#pragma once

#include <pthread.h>

#include "assoc.h"
#include "base/buf.h"
#include "cache.h"
#include "engine/compress/state.h"
#include "engine/policy.h"

/* A candidate for eviction, as the sweep of engine/evict.c saw it without a lock. It is evicted
 * only if the slot still has this item and history once its stripe is locked. */
struct victim {
    struct stripe *stripe;
    struct slot slot;
    const struct item *item;
    uint16_t history;
};

#define VICTIMS_WANTED 12
/* Buckets that a sweep ranks at a time. Their slots are as many as the bits of a 64-bit word. */
#define SWEEP_STRIDE 8

struct sweep {
    size_t next_bucket, end_bucket; /* the span of the table that this thread has claimed */
    uint32_t threshold;             /* the highest rank that it evicts */
    /* Buckets swept since the last eviction: all of them, and those at the highest threshold. */
    size_t barren, barren_at_top;
    int oldest_protected; /* the highest age that it has passed over as protected, or -1 */
    /* As a last resort, eviction may take keys of this many of the oldest protected ages. */
    uint32_t ages_waived;
    uint32_t waived_in; /* the generation in which `ages_waived` applies */
    unsigned next_victim, victim_count;
    struct victim victims[VICTIMS_WANTED + SWEEP_STRIDE * BUCKET_SLOTS];
};

/* One thread's counts for one reserve, and how stale the reserve's latest victims were. */
struct reserve_tally {
    _Atomic uint64_t bytes, items, evictions;
    /* The highest staleness in the present group of victims, and in the group before it. */
    uint64_t stalest, stale_enough;
    uint32_t compared;
    uint32_t spare_unseen; /* victims to spare before looking at the reserve's use again */
};

/* The evictions since the last one that engine/sizing.c sampled. */
struct unsampled {
    uint64_t bytes;
    uint32_t evictions;
    uint32_t gap;    /* the next sample is taken when `evictions` reaches this */
    uint32_t weight; /* evictions before these, whose sample could not be kept */
};

struct cache_ctx {
    uint64_t now_ms;
    uint64_t now; /* in ticks */
    uint32_t now_seconds;
    struct cache_client *client; /* whom the operations are for; never NULL */
    struct flash_thread *flash;  /* NULL without a flash tier */
    /* Thread n gives out the serials n + 1, n + 1 + serial_step, and so on, where serial_step is
     * the number of threads. So no two threads ever give out the same one. */
    uint64_t next_serial, serial_step;
    uint32_t until_sample; /* operations */
    uint32_t until_resize; /* new keys */
    uint64_t random;
    struct unsampled unsampled;
    struct sweep sweep;
    struct stats stats;
    /* This thread's last eviction in each size group. The high half is the second when it happened,
     * and the low half is how long the item had been idle. */
    _Atomic uint64_t last_evictions[STAT_GROUPS];
    struct policy_tally tally;
    size_t unreported; /* what the last chore of reporting left in the tally */
    struct chunk_cache chunks;
    struct cache_client no_client; /* stands in during the server's own work */
    bool evicts_under_any_setting; /* even under -M */
    bool doing_chores;             /* between requests, when it must not sleep */
    uint8_t steps_ahead;           /* what is left of evict_allow_steps() */
    struct buf noted_events;
    /* A TTL so long that it was read as a date in the 1970s, which is yet to be logged; or 0. */
    int64_t mistaken_ttl;
    char value_buffer[CACHE_PIN_MIN];
    struct reserve_tally reserves[CACHE_RESERVES_MAX];
    struct compress_state compress;
} __attribute__((aligned(CACHE_LINE)));

/* All contexts, fixed by cache_open(). */
extern struct contexts {
    struct cache_ctx *all;
    unsigned count;
    struct waker *upkeep_waker; /* or NULL */
} contexts;

/* The thread's next pseudo-random number (xorshift64). */
static inline uint64_t context_random(struct cache_ctx *ctx) {
    ctx->random ^= ctx->random << 13;
    ctx->random ^= ctx->random >> 7;
    ctx->random ^= ctx->random << 17;
    return ctx->random;
}
