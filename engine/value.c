/* Values on their way in and out. A large one passes between socket and cache without a copy. */
#include "engine/value.h"

#include "engine/entry.h"
#include "engine/evict.h"

/* Drafts for values that are still arriving hold at most this fraction of the memory. */
#define DRAFTED_SHARE 16

static _Atomic size_t drafted_bytes;

/* Lists up to `room` runs of the value, from `offset` on. */
static size_t list_runs(const struct item *item, size_t offset, struct iovec *runs, size_t room) {
    size_t count = 0;
    for (struct value_cursor value = item_value(item); value.run.at && count < room;
         item_next(&value)) {
        if (value.run.len > offset)
            runs[count++] = (struct iovec){(char *)value.run.at + offset, value.run.len - offset};
        offset -= MIN(offset, value.run.len);
    }
    return count;
}

ALWAYS_INLINE void copy_start(const struct item *item, size_t length, char *out) {
    for (struct value_cursor value = item_value(item); length > 0; item_next(&value)) {
        size_t count = MIN(value.run.len, length);
        out = str_copy(out, (struct str){value.run.at, count});
        length -= count;
    }
}

/* Out */

void cache_value_copy(const struct cache_item *item, char *out) {
    copy_start(item->stored, item->length, out);
}

size_t cache_value_pin(const struct cache_item *item, struct iovec *runs, size_t room) {
    struct chain *chain = item_chain(item->stored);
    size_t count = chain ? list_runs(item->stored, 0, runs, room) : room;
    if (count == room)
        return 0;
    chain->pins++;
    return count;
}

/* A pinned item's key never changes, but the header that holds its length does. */
UNLOCKED_HINT static struct str pinned_key(const struct item *item) {
    return item_key(item);
}

void cache_unpin(struct cache_ctx *ctx, const struct item *stored) {
    struct stripe *stripe = stripe_for(hash_key(pinned_key(stored)));
    stripe_lock(stripe);
    item_chain(stored)->pins--;
    if (stored->kind != CHUNK_LINKED)
        item_discard((struct item *)stored, &ctx->chunks);
    stripe_unlock(stripe);
}

/* In */

size_t value_drafts_excess(void) {
    size_t drafted = drafted_bytes;
    return drafted - MIN(drafted, (size_t)settings.maxbytes / DRAFTED_SHARE);
}

bool cache_draft_begin(struct cache_ctx *ctx, const struct store_req *req, size_t arrived,
                       struct cache_draft *draft) {
    /* Under -M, a draft's memory could make another client's store fail. */
    if (store_extends(req) || !settings.evictions)
        return false;
    /* If the serial or a far expiry should need another field, the store makes a copy after all. */
    struct item_spec spec = {
        .key = req->key->name,
        .before = req->value,
        .meta = {.serial = ctx->next_serial, .own_cas = req->new_cas, .flags = req->flags},
    };
    struct item_shape shape = item_shape(&spec);
    *draft = (struct cache_draft){.length = req->value.len, .filled = arrived};
    drafted_bytes += draft->length;
    if (value_drafts_excess() == 0)
        draft->item = evict_for_item(ctx, shape);
    if (!draft->item) {
        cache_draft_end(ctx, draft);
        return false;
    }
    spec.before.len = arrived;
    item_fill(draft->item, &spec, shape);
    return true;
}

size_t cache_draft_room(const struct cache_draft *draft, struct iovec *runs, size_t room) {
    return list_runs(draft->item, draft->filled, runs, room);
}

void cache_draft_copy(const struct cache_draft *draft, char *out) {
    copy_start(draft->item, draft->filled, out);
}

void cache_draft_end(struct cache_ctx *ctx, struct cache_draft *draft) {
    if (likely(draft->length == 0))
        return;
    if (draft->item)
        item_free(draft->item, &ctx->chunks);
    drafted_bytes -= draft->length;
    *draft = (struct cache_draft){0};
}
