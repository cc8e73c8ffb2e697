/* Victims are found by a hand that sweeps the table, as in CLOCK. The table is in random order and
 * holds the keys' histories side by side, so the hand samples many keys for each cache miss.
 *
 * The hand takes what ranks at or below a threshold. The threshold rises with each bucket swept and
 * falls with each byte freed. So it settles where one round of the table frees an eighth of the
 * memory, and that is the least valuable eighth. */
#include "engine/evict.h"

#include "engine/crawler.h"
#include "engine/entry.h"
#include "engine/events.h"
#include "engine/flash/demote.h"
#include "engine/ladder.h"
#include "engine/rebalance.h"
#include "engine/reserve.h"

#define ROUNDS_PER_TURNOVER 8
/* The threshold rises by this much for each bucket swept, and so doubles over 512 of them. */
#define THRESHOLD_STEP (RANK_OCTAVE >> 9)
#define THRESHOLD_FALL_MAX (4.0 * RANK_OCTAVE)
/* After this many buckets without an eviction, it rises HASTE times as fast. */
#define SWEEP_LONG 2048
#define HASTE 8
/* After this many buckets, a sweep makes do with one victim. */
#define SWEEP_SHORT 64
/* Buckets that a thread claims from the shared hand at a time. */
#define SPAN 512
#define PREFETCH_AHEAD 16
/* Small items go a few at a time, so that the next stores find room at their first try. */
#define FREED_PER_STEP KB

static _Atomic size_t hand;

/* Finding victims, without locks */

/* Returns the next few buckets, and lowers `count` to how many they are. */
static struct bucket *next_buckets(struct sweep *sweep, size_t size, size_t *count) {
    if (sweep->next_bucket >= MIN(sweep->end_bucket, size)) {
        size_t claimed = hand;
        do
            sweep->next_bucket = claimed < size ? claimed : 0;
        while (!atomic_compare_exchange_weak(&hand, &claimed, sweep->next_bucket + SPAN));
        sweep->end_bucket = sweep->next_bucket + SPAN;
    }
    *count = MIN(*count, MIN(sweep->end_bucket, size) - sweep->next_bucket);
    sweep->next_bucket += *count;
    return &table.buckets[sweep->next_bucket - *count];
}

/* Ranks all eight slots, used or not: that is quicker than a loop whose length cannot
 * be predicted. */
ALWAYS_INLINE slot_set items_under_threshold(const struct bucket *bucket, uint32_t threshold) {
    slot_set low = 0;
#pragma GCC unroll 8
    for (unsigned index = BUCKET_SLOTS; index-- > 0;)
        low = 2 * low + (history_rank(bucket->history[index]) <= threshold);
    return low & bucket_items(bucket);
}

/* Queues the slot's item unless it is protected, and prefetches what the eviction will write. */
ALWAYS_INLINE void consider_victim(struct sweep *sweep, struct slot slot) {
    uint16_t history = *slot_history(slot);
    unsigned age = history_age(history, policy.generation);
    if (unlikely(age + sweep->ages_waived < policy.protected_ages)) {
        sweep->oldest_protected = MAX(sweep->oldest_protected, (int)age);
        return;
    }
    const struct item *item = bucket_item(slot.bucket, slot.index);
    struct stripe *stripe = assoc_stripe_of(slot.bucket);
    prefetch_to_write(stripe);
    prefetch_to_write(slot.bucket);
    /* the row above is its likeliest home, if it has overflowed */
    if (slot.bucket >= table.buckets + table.pitch)
        prefetch_to_write(slot.bucket - table.pitch);
    sweep->victims[sweep->victim_count++] = (struct victim){stripe, slot, item, history};
}

static void raise_threshold(struct sweep *sweep, size_t buckets) {
    size_t step = sweep->barren < SWEEP_LONG ? THRESHOLD_STEP : HASTE * THRESHOLD_STEP;
    sweep->barren += buckets;
    sweep->barren_at_top += sweep->threshold == RANK_MAX ? buckets : 0;
    sweep->threshold = (uint32_t)MIN(sweep->threshold + step * buckets, RANK_MAX);
}

/* Lowers the threshold after `freed` bytes were evicted. A round of the table should free
 * 1/ROUNDS_PER_TURNOVER of the memory, so these bytes are the due of a certain number of buckets.
 * The threshold falls by as much as sweeping that many would raise it. */
static void lower_threshold(struct sweep *sweep, size_t freed) {
    double buckets_paid_for = (double)(freed * ROUNDS_PER_TURNOVER) * (double)assoc_bucket_count() /
                              (double)load_relaxed(&policy.memory);
    uint32_t fall = (uint32_t)MIN(buckets_paid_for * THRESHOLD_STEP, THRESHOLD_FALL_MAX);
    sweep->threshold -= MIN(fall, sweep->threshold);
    sweep->barren = sweep->barren_at_top = 0;
}

/* Refills the queue of victims. Returns false once a whole round of the table at the highest
 * threshold has freed nothing. */
UNLOCKED_HINT static bool find_victims(struct sweep *sweep) {
    size_t size = assoc_bucket_count();
    sweep->next_victim = sweep->victim_count = 0;
    for (size_t swept = 0, count; sweep->barren_at_top < size + SPAN; swept += count) {
        if (sweep->victim_count >= (swept < MIN(size, SWEEP_SHORT) ? VICTIMS_WANTED : 1))
            break;
        count = SWEEP_STRIDE;
        struct bucket *buckets = next_buckets(sweep, size, &count);
        raise_threshold(sweep, count);
        uint64_t low = 0;
        for (size_t i = 0; i < count; i++) {
            __builtin_prefetch(&buckets[i + PREFETCH_AHEAD]);
            low |= (uint64_t)items_under_threshold(&buckets[i], sweep->threshold)
                   << i * BUCKET_SLOTS;
        }
        for (; low != 0; low &= low - 1) {
            unsigned place = (unsigned)__builtin_ctzll(low);
            consider_victim(sweep,
                            (struct slot){&buckets[place / BUCKET_SLOTS], place % BUCKET_SLOTS});
        }
    }
    /* Each victim needs a walk of the page tables. Those overlap only in a tight loop. */
    for (unsigned i = 0; i < sweep->victim_count; i++)
        __builtin_prefetch(sweep->victims[i].item);
    return sweep->victim_count > 0;
}

/* Evicting them */

/* Whether a reserve protects the slot's item. It never protects a dead one. */
static bool is_reserved(struct cache_ctx *ctx, const struct stripe *stripe, struct slot slot) {
    const struct item *item = bucket_item(slot.bucket, slot.index);
    return unlikely(reserve_count > 0) && item_fate(ctx, stripe, item) == LOOKUP_FOUND &&
           reserve_spares(ctx, item, *slot_history(slot));
}

static bool evict_slot(struct cache_ctx *ctx, struct stripe *stripe, struct slot slot) {
    struct entry entry;
    uint64_t hash = hash_key(item_key(bucket_item(slot.bucket, slot.index)));
    entry_at(&entry, ctx, stripe, slot, hash);
    return ladder_demote(&entry);
}

/* Returns the bytes freed: none if the item stays, or the slot has changed since the sweep. */
static size_t evict_victim(struct cache_ctx *ctx, const struct victim *victim) {
    struct stripe *stripe = victim->stripe;
    size_t size = 0;
    stripe_lock(stripe);
    const struct item *item = slot_item(victim->slot);
    if (item && item == victim->item && *slot_history(victim->slot) == victim->history &&
        !is_reserved(ctx, stripe, victim->slot)) {
        size = item_size(item);
        if (!evict_slot(ctx, stripe, victim->slot))
            size = 0;
    }
    stripe_unlock(stripe);
    ladder_finish(ctx);
    return size;
}

/* Returns the next victim, and prefetches the one after that. It fetches the whole item, since a
 * new one will soon fill the chunk. */
static const struct victim *take_victim(struct sweep *sweep) {
    const struct victim *victim = &sweep->victims[sweep->next_victim++];
    if (sweep->next_victim < sweep->victim_count)
        prefetch_bytes(victim[1].item, history_size_bound(victim[1].history), TO_WRITE);
    return victim;
}

/* A waiver lasts for one generation. The victims that were queued under it are then protected
 * again. */
static void end_old_waiver(struct sweep *sweep) {
    if (unlikely(sweep->ages_waived > 0) && sweep->waived_in != load_relaxed(&policy.generation))
        sweep->ages_waived = sweep->victim_count = 0;
}

/* Returns false if no item may go. */
HOT_PATH static bool evict_lowest(struct cache_ctx *ctx) {
    struct sweep *sweep = &ctx->sweep;
    end_old_waiver(sweep);
    sweep->oldest_protected = -1;
    size_t freed = 0;
    while (freed < FREED_PER_STEP && likely(!ctx->flash || !flash_halts_eviction(ctx)) &&
           (sweep->next_victim < sweep->victim_count || (freed == 0 && find_victims(sweep))))
        freed += evict_victim(ctx, take_victim(sweep));
    lower_threshold(sweep, freed);
    return freed > 0;
}

/* The last resort, when the memory that is not protected is too little for one item, or is held by
 * uploads and replies. The oldest protected keys lose their protection for this generation. */
RARELY_RUN static bool evict_protected(struct cache_ctx *ctx) {
    struct sweep *sweep = &ctx->sweep;
    while (sweep->oldest_protected >= 0 && !flash_is_busy(ctx)) {
        uint32_t ages = policy.protected_ages;
        sweep->ages_waived = ages - MIN(ages, (uint32_t)sweep->oldest_protected);
        sweep->waived_in = policy.generation;
        if (evict_lowest(ctx))
            return true;
    }
    return false;
}

/* A last resort may have lifted the protection of some keys. Those go only when there is need. */
static bool protection_is_whole(struct sweep *sweep) {
    end_old_waiver(sweep);
    return sweep->ages_waived == 0;
}

bool evict_gently(struct cache_ctx *ctx) {
    bool freed = settings.evictions && !ctx->flash &&
                 (rebalance_step(ctx) || crawler_step(ctx, CRAWL_FOR_ROOM) ||
                  ladder_make_room(ctx) || (protection_is_whole(&ctx->sweep) && evict_lowest(ctx)));
    events_deliver(ctx);
    return freed;
}

OUT_OF_LINE void evict_step_ahead(struct cache_ctx *ctx) {
    ctx->steps_ahead--;
    if (slabs_review_shortages(&ctx->chunks) && !evict_gently(ctx))
        slabs_forget_shortages(&ctx->chunks);
}

bool evict_step(struct cache_ctx *ctx) {
    flash_clear_busy(ctx);
    if (rebalance_page(ctx, false) || crawler_step(ctx, CRAWL_FOR_ROOM) || ladder_make_room(ctx) ||
        ((ladder_may_evict(ctx) || ctx->flash) && evict_lowest(ctx)))
        return true;
    if (flash_is_busy(ctx))
        return flash_nap(ctx);
    size_t pooled = pool_page_count();
    slabs_recall_all();
    /* A page may also have been emptied by the recall, or by a thread that this one waited for. */
    return rebalance_page(ctx, true) || pool_page_count() > pooled ||
           crawler_step(ctx, CRAWL_AT_ANY_COST) ||
           (ladder_may_evict(ctx) && evict_protected(ctx)) ||
           (flash_is_busy(ctx) && flash_nap(ctx));
}

void *evict_for_chunk(void *context, unsigned cls) {
    struct cache_ctx *ctx = context;
    void *chunk = slabs_alloc(&ctx->chunks, cls);
    stat_add(&ctx->stats, direct_reclaims, !chunk);
    for (bool hopeful = true; !chunk && hopeful;) {
        hopeful = evict_step(ctx);
        events_deliver(ctx);
        chunk = slabs_alloc(&ctx->chunks, cls);
    }
    return chunk;
}

struct item *evict_for_item(struct cache_ctx *ctx, struct item_shape shape) {
    return item_alloc(shape, &ctx->chunks, evict_for_chunk, ctx);
}

/* Finds the lowest-ranked item in the key's home bucket. If that is protected, the search goes on
 * down the column. If it meets a free slot, `lowest` has no bucket and nothing needs to go. Returns
 * false if every item is reserved. */
static bool find_neighbour(struct cache_ctx *ctx, const struct stripe *stripe, uint64_t hash,
                           struct slot *lowest) {
    struct bucket *bucket = assoc_home(stripe, hash);
    *lowest = (struct slot){0};
    for (uint32_t rows = assoc_rows_of(stripe); rows > 0; rows--) {
        if (!bucket_is_full(bucket)) {
            *lowest = (struct slot){0};
            return true;
        }
        for (struct slot slot = {bucket, 0}; slot.index < BUCKET_SLOTS; slot.index++) {
            bool lower = !lowest->bucket ||
                         history_rank(*slot_history(slot)) < history_rank(*slot_history(*lowest));
            if (lower && !is_reserved(ctx, stripe, slot))
                *lowest = slot;
        }
        if (lowest->bucket &&
            history_age(*slot_history(*lowest), policy.generation) >= policy.protected_ages)
            break;
        bucket = assoc_below(stripe, bucket);
    }
    return lowest->bucket != NULL;
}

bool evict_neighbour(struct cache_ctx *ctx, uint64_t hash) {
    flash_clear_busy(ctx);
    if (!ladder_may_evict(ctx))
        return false;
    struct stripe *stripe = stripe_for(hash);
    struct slot lowest;
    stripe_lock(stripe);
    bool room = find_neighbour(ctx, stripe, hash, &lowest);
    if (lowest.bucket)
        evict_slot(ctx, stripe, lowest);
    stripe_unlock(stripe);
    ladder_finish(ctx);
    return room && (!flash_is_busy(ctx) || flash_nap(ctx));
}
