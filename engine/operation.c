#include "engine/operation.h"

#include "engine/events.h"
#include "engine/evict.h"
#include "engine/resize.h"

void operation_open(struct entry *entry, struct cache_ctx *ctx, const struct cache_key *key) {
    entry->ctx = ctx;
    entry->key.name = key->name;
    entry->key.hash = key->hash;
    entry->stripe = stripe_for(key->hash);
    entry->shortage = SHORT_OF_NOTHING;
    entry->added = entry->gave_up = false;
    entry->draft = NULL;
    entry_lock(entry);
    if (events_wanted(EVENT_LOOKUP))
        events_send_about(
            ctx, entry->item,
            (struct cache_event){.kind = EVENT_LOOKUP, .key = key->name, .lookup = entry->lookup});
}

static void drop_draft(struct entry *entry) {
    if (unlikely(entry->draft))
        item_free(entry->draft, &entry->ctx->chunks);
    entry->draft = NULL;
}

/* Gaps between samples are random, so that no pattern of requests can hide from them. */
RARELY_RUN static void sample(struct entry *entry) {
    struct cache_ctx *ctx = entry->ctx;
    ctx->random ^= ctx->random << 13;
    ctx->random ^= ctx->random >> 7;
    ctx->random ^= ctx->random << 17;
    ctx->until_sample = (uint32_t)(ctx->random % (2 * CACHE_SAMPLE_INTERVAL - 1));
    if (events_wanted(EVENT_SAMPLE))
        events_send_about(ctx, entry->item,
                          (struct cache_event){.kind = EVENT_SAMPLE, .key = entry->key.name});
}

void operation_close(struct entry *entry) {
    struct cache_ctx *ctx = entry->ctx;
    if (unlikely(ctx->until_sample-- == 0))
        sample(entry);
    stripe_unlock(entry->stripe);
    drop_draft(entry);
    if (entry->added && ctx->until_resize-- == 0)
        resize_keep_up(ctx);
    if (ctx->tally.filled > ctx->tally.worth_reporting)
        policy_advance(&ctx->tally);
}

OUT_OF_LINE static bool prepare_draft(struct entry *entry) {
    drop_draft(entry);
    entry->draft = evict_for_item(entry->ctx, entry->wanted_shape);
    entry->draft_filled =
        entry->draft && entry->wanted_shape.extras & EXTRA_CHAIN && !entry->wanted.kept;
    if (entry->draft_filled)
        item_fill(entry->draft, &entry->wanted, entry->wanted_shape);
    return entry->draft != NULL;
}

bool operation_retry(struct entry *entry) {
    if (likely(entry->shortage == SHORT_OF_NOTHING))
        return false;
    stripe_unlock(entry->stripe);
    entry->gave_up = entry->shortage == SHORT_OF_CHUNKS
                         ? !prepare_draft(entry)
                         : !resize_relieve(entry->ctx, entry->key.hash);
    entry->shortage = SHORT_OF_NOTHING;
    entry_lock(entry);
    return true;
}
