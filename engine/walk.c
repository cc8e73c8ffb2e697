#include "engine/walk.h"

#include "engine/events.h"
#include "engine/flash/listing.h"

#define SLICE_ROWS 32
#define ROWS_AHEAD 3
#define POSITIONS ((uint64_t)UINT32_MAX + 1)

/* Prefetches the keys of a row's items. It must be inline, or gcc would take it for a function
 * without effect and drop the call. */
ALWAYS_INLINE void prefetch_row(const struct stripe *stripe, uint32_t row) {
    const struct bucket *bucket = assoc_bucket(stripe, row % assoc_rows_of(stripe));
    FOR_EACH_SLOT (index, bucket_items(bucket))
        item_prefetch_key(bucket_item(bucket, index));
}

static uint64_t farthest_reach(const struct bucket *bucket) {
    uint32_t reach = 0;
    for (unsigned i = 0; i < HASH_OVERFLOWS; i++)
        reach = MAX(reach, overflow_reach(bucket->overflows[i]));
    return reach;
}

/* Locks the cursor's stripe, and returns where the next slice ends. */
static uint64_t begin_slice(const struct cache_cursor *cursor) {
    struct stripe *stripe = &stripes.all[cursor->stripe];
    stripe_lock(stripe);
    return MIN(cursor->position + POSITIONS * SLICE_ROWS / assoc_rows_of(stripe) + 1, POSITIONS);
}

static void end_slice(struct cache_ctx *ctx, struct cache_cursor *cursor, uint64_t to) {
    stripe_unlock(&stripes.all[cursor->stripe]);
    events_deliver(ctx);
    *cursor = (struct cache_cursor){cursor->stripe + (to == POSITIONS), (uint32_t)to};
}

/* Visits the items in RAM from the cursor up to position `to`. Returns the work, in slots. */
static size_t visit_up_to(struct cache_ctx *ctx, const struct cache_cursor *cursor, uint64_t to,
                          void (*visit)(void *context, struct entry *entry), void *context) {
    struct stripe *stripe = &stripes.all[cursor->stripe];
    uint64_t from = cursor->position;
    uint32_t row = assoc_row(stripe, (uint32_t)from);
    uint32_t home_rows = assoc_row(stripe, (uint32_t)(to - 1)) - row + 1;
    for (uint32_t i = 0; i < home_rows; i++)
        prefetch_to_read(assoc_bucket(stripe, row + i));
    for (uint32_t i = 0; i < ROWS_AHEAD; i++)
        prefetch_row(stripe, row + i);

    /* The keys' home rows, and on as far as they have overflowed. */
    uint32_t rows_read = 0;
    struct bucket *bucket = assoc_bucket(stripe, row);
    for (uint64_t last = home_rows - 1; rows_read <= MIN(last, assoc_rows_of(stripe) - 1);
         rows_read++, bucket = assoc_below(stripe, bucket)) {
        prefetch_row(stripe, row + rows_read + ROWS_AHEAD);
        if (rows_read < home_rows)
            last = MAX(last, rows_read + farthest_reach(bucket));
        FOR_EACH_SLOT (index, bucket_items(bucket)) {
            uint64_t hash = hash_key(item_key(bucket_item(bucket, index)));
            if (hash_position(hash) >= from && hash_position(hash) < to) {
                struct entry entry;
                entry_at(&entry, ctx, stripe, (struct slot){bucket, index}, hash);
                visit(context, &entry);
            }
        }
    }
    return (size_t)rows_read * BUCKET_SLOTS;
}

size_t walk_slice(struct cache_ctx *ctx, struct cache_cursor *cursor,
                  void (*visit)(void *context, struct entry *entry), void *context) {
    uint64_t to = begin_slice(cursor);
    size_t work = visit_up_to(ctx, cursor, to, visit, context);
    end_slice(ctx, cursor, to);
    return work;
}

struct visit {
    cache_visitor *visitor;
    void *context;
};

static void show_if_live(void *context, struct entry *entry) {
    const struct visit *visit = context;
    struct cache_item item;
    if (item_fate(entry->ctx, entry->stripe, entry->item) != LOOKUP_FOUND)
        return;
    describe_item(entry->ctx, entry->item, &item);
    if (visit->visitor(visit->context, &item))
        entry_delete(entry);
}

bool cache_walk(struct cache_ctx *ctx, struct cache_cursor *cursor, cache_visitor *visit,
                void *context) {
    for (size_t work = 0;
         work < (size_t)SLICE_ROWS * BUCKET_SLOTS && cursor->stripe < stripes.count;) {
        uint64_t to = begin_slice(cursor);
        if (ctx->flash)
            to = flash_list_range(ctx, cursor, to, visit, context, &work);
        if (to > cursor->position)
            work += visit_up_to(ctx, cursor, to, show_if_live, &(struct visit){visit, context});
        end_slice(ctx, cursor, to);
        if (ctx->flash && cursor->stripe < stripes.count && flash_must_wait(ctx)) {
            ctx->client->wait.reason = WAIT_DISK;
            break;
        }
    }
    return cursor->stripe < stripes.count;
}
