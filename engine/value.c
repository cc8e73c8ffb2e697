#include "engine/value.h"

#include "engine/loans.h"

_Static_assert(CACHE_PIN_MIN > SLAB_ITEM_CHUNK_MAX, "only an item with a chain can count its pins");

void cache_value_next(struct cache_value *value) {
    struct value_cursor cursor = {value->segment, value->next};
    item_next(&cursor);
    value->segment = cursor.segment;
    value->next = cursor.next;
}

char *cache_value_copy(const struct cache_value *value, char *out) {
    for (struct cache_value rest = *value; rest.segment.at; cache_value_next(&rest))
        out = str_copy(out, rest.segment);
    return out;
}

OUT_OF_LINE static void read_chain(struct cache_ctx *ctx, const struct item *item,
                                   struct cache_value *value) {
    struct chain *chain = item_chain(item);
    struct value_cursor start = item_value(item);
    *value = (struct cache_value){start.segment, start.next, item};
    if (chain->length >= CACHE_PIN_MIN) {
        chain->pins++;
    } else {
        cache_value_copy(value, ctx->value_buffer);
        *value = (struct cache_value){.segment = {ctx->value_buffer, chain->length}};
    }
}

void value_read(struct cache_ctx *ctx, const struct item *item, struct cache_value *value) {
    if (unlikely(item_chain(item))) {
        read_chain(ctx, item, value);
        return;
    }
    struct str bytes = item_value(item).segment;
    str_copy(ctx->value_buffer, bytes);
    *value = (struct cache_value){.segment = {ctx->value_buffer, bytes.len}};
}

bool value_is_affordable(const struct cache_ctx *ctx, const struct item *item) {
    const struct chain *chain = item_chain(item);
    size_t room = ctx->client->room;
    if (unlikely(item_packing(item))) /* It is expanded into a buffer, so it cannot be pinned. */
        return item_plain_length(item) <= MAX(room, slabs.item_chunk_max);
    if (likely(!chain) || chain->length <= room)
        return true;
    return !loans_are_recalled(ctx) && (chain->lent || loan_is_possible(LOAN_PIN, chain->length));
}

/* A pinned item's key never changes. But its length lies beside fields that do, which the thread
 * sanitizer would report. */
UNLOCKED_HINT static struct str pinned_key(const struct item *item) {
    return item_key(item);
}

static struct stripe *lock_pinned(const struct item *item) {
    struct stripe *stripe = stripe_for(hash_key(pinned_key(item)));
    stripe_lock(stripe);
    return stripe;
}

bool cache_keep_pin(const struct cache_ctx *ctx, const struct cache_value *value) {
    if (loans_are_recalled(ctx))
        return false;
    struct stripe *stripe = lock_pinned(value->pinned);
    struct chain *chain = item_chain(value->pinned);
    bool lent = chain->lent || loan_take(LOAN_PIN, chain->length);
    chain->lent = lent;
    stripe_unlock(stripe);
    return lent;
}

OUT_OF_LINE static void unpin(struct cache_ctx *ctx, struct item *item) {
    struct stripe *stripe = lock_pinned(item);
    struct chain *chain = item_chain(item);
    bool last = --chain->pins == 0;
    if (last && chain->lent) {
        chain->lent = false;
        loan_return(LOAN_PIN, chain->length);
    }
    bool orphaned = last && item->kind != CHUNK_LINKED;
    stripe_unlock(stripe);
    if (orphaned)
        item_free(item, &ctx->chunks);
}

void cache_unpin(struct cache_ctx *ctx, const struct cache_value *value) {
    if (value->pinned)
        unpin(ctx, (struct item *)value->pinned);
}
