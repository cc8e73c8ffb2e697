/* In a full cache most values are compressed just after they are stored (backlog.h). Plain ones
 * remain from a time when there was room or no time to spare, and hot ones are made plain again. A
 * hand goes round the table to find them.
 *
 * The hand runs on credit, which is counted in bytes of memory that it may pass over. It earns
 * credit by saving memory. So it runs freely while many items are plain, and slows to a crawl when
 * there are few. That is what leaves the hot ones plain for a while, and also what limits them. */
#include "engine/compress/shrink.h"

#include "engine/compress/overload.h"
#include "engine/compress/pack.h"
#include "engine/compress/repack.h"
#include "engine/rebalance.h"

/* The hand earns as much credit as it spends if it saves 1/PLAIN_SHARE of the memory that it
 * passes. */
#define PLAIN_SHARE 32
/* Each step gives it this much, so that it never quite stops. */
#define CREDIT_PER_STEP 256
/* It may save up what two of the longest values earn. */
#define CREDIT_MAX ((int64_t)(2 * CODEC_VALUE_MAX * PLAIN_SHARE))
/* How far it looks in one step. Under -M it looks further, as a store fails if it finds nothing. */
#define BUCKETS_PER_STEP 64
#define BUCKETS_PER_STEP_IF_VITAL 256
/* After this many buckets with nothing, it tries elsewhere: it may be following another thread's
 * hand, or be in rows that the table has only just gained. */
#define BUCKETS_PER_JUMP 32
#define PREFETCH_AHEAD 2

/* How far the pages may exceed their budget while an item exists in both forms. */
#define OVERDRAFT_MAX (2 * CODEC_VALUE_MAX)

/* After a step, the thread puts new values in its backlog, until they add up to
 * 1/PRESSURE_SHARE of the memory. */
#define PRESSURE_SHARE 256

/* One item */

bool shrink_begin(struct entry *entry) {
    return !overload_has_leeway(entry->ctx) && pack_begin(&entry->ctx->compress.shrinking, entry);
}

static bool borrow_page(struct cache_ctx *ctx) {
    bool borrowed = pool_overdraw(OVERDRAFT_MAX);
    ctx->compress.borrowed_pages += borrowed;
    return borrowed;
}

/* What cannot be given back now is left to upkeep, which keeps the pages within their budget. */
static void repay_pages(struct compress_state *state) {
    while (state->borrowed_pages > 0 && pool_over_budget() && pool_release_page())
        state->borrowed_pages--;
    state->borrowed_pages = 0;
}

void *shrink_find_chunk(void *context, unsigned cls) {
    struct cache_ctx *ctx = context;
    void *chunk = slabs_alloc(&ctx->chunks, cls);
    if (chunk || !(rebalance_page(ctx, false) || borrow_page(ctx) || rebalance_page(ctx, true)))
        return chunk;
    return slabs_alloc(&ctx->chunks, cls);
}

static enum pack_status finish(struct cache_ctx *ctx) {
    struct compress_state *state = &ctx->compress;
    enum pack_status status = pack_finish(&state->shrinking, ctx, shrink_find_chunk);
    repay_pages(state);
    if (status == PACK_DONE)
        state->credit += PLAIN_SHARE * (int64_t)state->shrinking.saved;
    return status;
}

void shrink_finish(struct cache_ctx *ctx, void (*otherwise)(struct entry *entry)) {
    if (likely(!ctx->compress.shrinking.copy.version.item))
        return;
    const struct item_version was = ctx->compress.shrinking.copy.version;
    struct entry entry;
    if (finish(ctx) == PACK_DONE || !repack_lock(ctx, &was, &entry))
        return;
    if (*slot_history(entry.slot) == was.history)
        otherwise(&entry);
    stripe_unlock(entry.stripe);
}

/* The hand */

UNLOCKED_HINT static void prefetch_items(const struct bucket *bucket) {
    FOR_EACH_SLOT (index, bucket_items(bucket))
        prefetch_to_read(bucket_item(bucket, index));
}

UNLOCKED_HINT static slot_set seemingly_plain(const struct bucket *bucket) {
    slot_set plain = 0;
    FOR_EACH_SLOT (index, bucket_items(bucket)) {
        const struct item *item = bucket_item(bucket, index);
        if (arena_holds(item) && !(item->extras & EXTRA_PACKING) &&
            (item->inline_length >= COMPRESS_MIN || item->extras & EXTRA_CHAIN))
            plain |= 1U << index;
    }
    return plain;
}

/* Moves the hand on, to the end of its bucket or just past an item that it has begun to shrink.
 * Returns whether it found one. */
static bool move_hand(struct cache_ctx *ctx, size_t bucket_count) {
    size_t *hand = &ctx->compress.hand;
    size_t number = *hand / BUCKET_SLOTS % bucket_count;
    struct bucket *bucket = &table.buckets[number];
    prefetch_items(&table.buckets[(number + PREFETCH_AHEAD) % bucket_count]);
    FOR_EACH_SLOT (index, seemingly_plain(bucket) & ~0U << *hand % BUCKET_SLOTS) {
        if (pack_begin_at(&ctx->compress.shrinking, ctx, (struct slot){bucket, index})) {
            *hand = number * BUCKET_SLOTS + index + 1;
            return true;
        }
    }
    *hand = (number + 1) * BUCKET_SLOTS;
    return false;
}

bool shrink_step(struct cache_ctx *ctx) {
    struct compress_state *state = &ctx->compress;
    if (likely(load_relaxed(&plan_length) == 0))
        return false;
    state->pressure = (int64_t)MAX((size_t)settings.maxbytes / PRESSURE_SHARE, CODEC_VALUE_MAX);
    if (overload_has_leeway(ctx))
        return false;

    size_t bucket_count = assoc_bucket_count();
    int64_t bucket_cost = settings.maxbytes / (int64_t)bucket_count;
    int bucket_limit = settings.evictions ? BUCKETS_PER_STEP : BUCKETS_PER_STEP_IF_VITAL;
    state->credit =
        settings.evictions ? MIN(state->credit + CREDIT_PER_STEP, CREDIT_MAX) : CREDIT_MAX;
    for (int buckets = 1; buckets <= bucket_limit && state->credit > 0; buckets++) {
        if (buckets % BUCKETS_PER_JUMP == 0)
            state->hand = context_random(ctx);
        if (!move_hand(ctx, bucket_count)) {
            state->credit -= bucket_cost;
            continue;
        }
        int64_t length = (int64_t)state->shrinking.copy.value.bytes.len;
        enum pack_status status = finish(ctx);
        if (status == PACK_DONE || status == PACK_NO_MEMORY)
            return status == PACK_DONE;
        /* Wasted work costs what it could have earned, so that much of it slows the hand down. */
        state->credit -= PLAIN_SHARE * length;
    }
    return false;
}
