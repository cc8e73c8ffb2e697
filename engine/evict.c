/* Victims are found by a hand that sweeps the table, which is in random order and holds the
 * histories side by side. It takes what ranks at or below a threshold. The threshold rises while
 * the hand finds nothing and falls with each byte that it frees, and so settles where one round of
 * the table frees an eighth of the memory: the least valuable eighth. */
#include "engine/evict.h"

#include "engine/crawler.h"
#include "engine/entry.h"
#include "engine/events.h"
#include "engine/ladder.h"
#include "engine/rebalance.h"

#define ROUNDS_PER_TURNOVER 8
/* For each bucket swept: the threshold doubles over 512 of them. */
#define THRESHOLD_STEP (RANK_OCTAVE >> 9)
#define THRESHOLD_FALL_MAX (4.0 * RANK_OCTAVE)
/* Buckets that a thread claims from the shared hand at a time. */
#define SPAN 512
/* A sweep makes do with one victim after the first of these numbers of buckets, and gives up
 * after the second. */
#define SWEEP_SHORT 64
#define SWEEP_LONG 2048
#define PREFETCH_AHEAD 16
/* Small items go a few at a time, so that the next stores find room at their first try. */
#define FREED_PER_STEP 512

static _Atomic size_t hand;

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

ALWAYS_INLINE void queue_victim(struct sweep *sweep, struct slot slot) {
    const struct item *item = bucket_item(slot.bucket, slot.index);
    prefetch_bytes(item, history_size_bound(*slot_history(slot)), TO_WRITE); /* to be reused */
    struct stripe *stripe = assoc_stripe_of(slot.bucket);
    prefetch_to_write(stripe);
    prefetch_to_write(slot.bucket);
    if (slot.bucket >= table.buckets + table.pitch) /* its likeliest home, if it has overflowed */
        prefetch_to_write(slot.bucket - table.pitch);
    sweep->victims[sweep->victim_count++] =
        (struct victim){stripe, slot, item, *slot_history(slot)};
}

/* Ranks all eight slots, used or not: that is quicker than a loop whose length cannot
 * be predicted. */
ALWAYS_INLINE slot_set items_under_threshold(const struct bucket *bucket, uint32_t generation,
                                             int64_t threshold) {
    slot_set cheap = 0;
#pragma GCC unroll 8
    for (unsigned index = BUCKET_SLOTS; index-- > 0;)
        cheap = 2 * cheap + (history_rank(bucket->history[index], generation) <= threshold);
    return cheap & bucket_items(bucket);
}

UNLOCKED_HINT static void sweep_to_threshold(struct sweep *sweep) {
    size_t size = assoc_bucket_count();
    uint32_t generation = load_relaxed(&policy.generation);
    for (size_t swept = 0, count; swept < MIN(size, SWEEP_LONG); swept += count) {
        if (sweep->victim_count >= (swept < SWEEP_SHORT ? VICTIMS_WANTED : 1))
            break;
        count = SWEEP_STRIDE;
        struct bucket *buckets = next_buckets(sweep, size, &count);
        sweep->threshold = MIN(sweep->threshold + THRESHOLD_STEP * (int64_t)count, INT32_MAX);
        uint64_t cheap = 0;
        for (size_t i = 0; i < count; i++) {
            __builtin_prefetch(&buckets[i + PREFETCH_AHEAD]);
            cheap |= (uint64_t)items_under_threshold(&buckets[i], generation, sweep->threshold)
                     << i * BUCKET_SLOTS;
        }
        for (; cheap != 0; cheap &= cheap - 1) {
            unsigned place = (unsigned)__builtin_ctzll(cheap);
            queue_victim(sweep,
                         (struct slot){&buckets[place / BUCKET_SLOTS], place % BUCKET_SLOTS});
        }
    }
}

/* For when the threshold has fallen far behind: takes the lowest rank in sight as the new one. */
UNLOCKED_HINT static void sweep_for_lowest(struct sweep *sweep) {
    size_t size = assoc_bucket_count();
    uint32_t generation = load_relaxed(&policy.generation);
    struct slot lowest = {0};
    for (size_t swept = 0; swept < size + SPAN && (swept < SWEEP_LONG || !lowest.bucket); swept++) {
        struct bucket *bucket = next_buckets(sweep, size, &(size_t){1});
        FOR_EACH_SLOT (index, bucket_items(bucket)) {
            uint32_t rank = history_rank(bucket->history[index], generation);
            if (!lowest.bucket || rank < sweep->threshold) {
                lowest = (struct slot){bucket, index};
                sweep->threshold = rank;
            }
        }
    }
    if (lowest.bucket)
        queue_victim(sweep, lowest);
}

static bool find_victims(struct sweep *sweep) {
    sweep->next_victim = sweep->victim_count = 0;
    sweep_to_threshold(sweep);
    if (sweep->victim_count == 0)
        sweep_for_lowest(sweep);
    return sweep->victim_count > 0;
}

static void evict_slot(struct cache_ctx *ctx, struct stripe *stripe, struct slot slot) {
    struct entry entry;
    uint64_t hash = hash_key(item_key(bucket_item(slot.bucket, slot.index)));
    entry_at(&entry, ctx, stripe, slot, hash);
    ladder_demote(&entry);
}

/* Returns the bytes freed: none if the slot has been hit or changed since the sweep. */
static size_t evict_victim(struct cache_ctx *ctx, const struct victim *victim) {
    const struct bucket *bucket = victim->slot.bucket;
    unsigned index = victim->slot.index;
    struct stripe *stripe = victim->stripe;
    size_t size = 0;
    stripe_lock(stripe);
    if (bucket->tags[index] >= TAG_FIRST_ITEM && bucket_item(bucket, index) == victim->item &&
        bucket->history[index] == victim->history) {
        size = item_size(victim->item);
        evict_slot(ctx, stripe, victim->slot);
    }
    stripe_unlock(stripe);
    ladder_finish(ctx);
    return size;
}

HOT_PATH static bool evict_lowest(struct cache_ctx *ctx) {
    struct sweep *sweep = &ctx->sweep;
    size_t freed = 0;
    while (freed < FREED_PER_STEP &&
           (sweep->next_victim < sweep->victim_count || (freed == 0 && find_victims(sweep))))
        freed += evict_victim(ctx, &sweep->victims[sweep->next_victim++]);
    double buckets_paid_for = (double)(freed * ROUNDS_PER_TURNOVER) * (double)assoc_bucket_count() /
                              (double)settings.maxbytes;
    sweep->threshold -= (int64_t)MIN(buckets_paid_for * THRESHOLD_STEP, THRESHOLD_FALL_MAX);
    return freed > 0;
}

static bool may_evict(const struct cache_ctx *ctx) {
    return settings.evictions || ctx->evicts_under_any_setting;
}

bool evict_step(struct cache_ctx *ctx) {
    if (rebalance_page(ctx, false) || crawler_step(ctx, CRAWL_FOR_ROOM) ||
        (may_evict(ctx) && evict_lowest(ctx)))
        return true;
    size_t pooled = slabs_pooled_pages();
    slabs_recall_all();
    return slabs_pooled_pages() > pooled || rebalance_page(ctx, true) ||
           crawler_step(ctx, CRAWL_AT_ANY_COST);
}

static void *take_chunk_or_make_room(void *context, unsigned cls) {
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
    return item_alloc(shape, &ctx->chunks, take_chunk_or_make_room, ctx);
}

bool evict_neighbour(struct cache_ctx *ctx, uint64_t hash) {
    if (!may_evict(ctx))
        return false;
    struct stripe *stripe = stripe_for(hash);
    stripe_lock(stripe);
    struct slot lowest = {assoc_home(stripe, hash), 0};
    if (bucket_is_full(lowest.bucket)) {
        for (unsigned index = 1; index < BUCKET_SLOTS; index++) {
            if (history_rank(lowest.bucket->history[index], policy.generation) <
                history_rank(*slot_history(lowest), policy.generation))
                lowest.index = index;
        }
        evict_slot(ctx, stripe, lowest);
    }
    stripe_unlock(stripe);
    ladder_finish(ctx);
    return true;
}
