#include "engine/flash/listing.h"

#include "engine/flash/lookup.h"
#include "engine/flash/state.h"

/* How many records are fetched together, and shown under one hold of the lock. */
#define BATCH 64

struct ready_item {
    uint64_t hash;
    struct fetch *fetch;
};

static void fetch_from(struct cache_ctx *ctx, const struct stripe *stripe,
                       const struct flash_entry *first) {
    struct fetcher *fetcher = &ctx->flash->fetcher;
    struct fetch_set *reads = &ctx->client->flash.reads;
    fetcher_ask(fetcher, reads, flash_request(first, false));
    const struct flash_entry *next = first;
    for (int count = 1; count < BATCH && (next = index_next(stripe, next)); count++) {
        if (!fetcher_ask_ahead(fetcher, reads, flash_request(next, false)))
            break;
    }
}

static void show(struct entry *entry, const struct fetch *fetch, cache_visitor *visit,
                 void *context) {
    struct cache_ctx *ctx = entry->ctx;
    struct flash_entry *flashed = index_find(entry->stripe, entry->key.hash);
    if (fetch->state == FETCH_FAILED) {
        flash_lose(ctx, entry->stripe, flashed);
        return;
    }
    struct item_spec spec = flash_spec(ctx, flashed, &fetch->record);
    if (has_expired(spec.meta.expires, ctx->now))
        return;
    struct cache_item item;
    flash_stand_in(entry, flashed, &spec);
    describe_item(ctx, entry->item, &item);
    item.flash_address = fetch->place.address;
    if (visit(context, &item))
        index_remove(entry->stripe, flashed);
}

uint64_t flash_list_range(struct cache_ctx *ctx, const struct cache_cursor *cursor, uint64_t to,
                          cache_visitor *visit, void *context, size_t *work) {
    struct stripe *stripe = &stripes.all[cursor->stripe];
    struct ready_item ready[BATCH];
    size_t count = 0;
    struct flash_entry *flashed = index_seek(stripe, cursor->position);
    struct flash_entry *missing = NULL;
    for (; flashed && flash_entry_position(flashed) < to; flashed = index_next(stripe, flashed)) {
        struct fetch *fetch =
            fetcher_find(&ctx->client->flash.reads, flash_request(flashed, false));
        if (count == BATCH || !fetch || !fetch_has_ended(fetch)) {
            to = flash_entry_position(flashed);
            missing = flashed;
            break;
        }
        ready[count++] = (struct ready_item){flash_entry_hash(stripe, flashed), fetch};
    }
    /* A cursor cannot stand between two items of one position, so end before all of them. */
    while (count > 0 && hash_position(ready[count - 1].hash) == to)
        count--;
    if (missing && count == 0)
        fetch_from(ctx, stripe, missing);
    for (size_t i = 0; i < count; i++) {
        struct entry entry = {.ctx = ctx, .stripe = stripe, .key.hash = ready[i].hash};
        show(&entry, ready[i].fetch, visit, context);
        fetcher_spend(&ctx->flash->fetcher, ready[i].fetch);
    }
    *work += count + 1;
    return to;
}

bool flash_must_wait(struct cache_ctx *ctx) {
    struct fetch_set *reads = &ctx->client->flash.reads;
    if (!ctx->client->waker)
        fetcher_wait(&ctx->flash->fetcher, reads);
    return reads->awaited && !fetch_has_ended(reads->awaited);
}
