#include "engine/compress/backlog.h"

#include "engine/compress/kind.h"
#include "engine/compress/overload.h"
#include "engine/compress/pack.h"
#include "engine/evict.h"

/* The values that wait take more memory than they will, so they are kept to about this much. */
#define BACKLOG_BYTES_MAX (32 * KB)

/* A key whose item is plain gets its new values plain too, so that one which is written often is
 * not compressed each time. A compressed key gets there at random, on one rewrite in this many. */
#define REWRITES_PER_PROMOTION 32

static bool is_full(const struct backlog *backlog) {
    return backlog->added - backlog->taken == BACKLOG_MAX || backlog->bytes >= BACKLOG_BYTES_MAX;
}

/* Whether a value can be added with no risk that a later store has to compress it. */
static bool has_ample_room(const struct backlog *backlog, size_t length) {
    return backlog->added - backlog->taken < BACKLOG_MAX / 2 &&
           backlog->bytes + length <= BACKLOG_BYTES_MAX / 2;
}

static void note_skipped(struct cache_ctx *ctx, const struct item *item) {
    if (plan_dictionary_for(kind_of_item(item)) == NO_DICTIONARY)
        return;
    stat_inc(&ctx->stats, compressions_skipped);
    overload_earn(ctx, item_value_length(item));
}

OUT_OF_LINE bool backlog_consider(const struct entry *entry, bool was_plain) {
    struct cache_ctx *ctx = entry->ctx;
    struct backlog *backlog = &ctx->compress.backlog;
    size_t length = item_value_length(entry->item);
    ctx->compress.pressure -= (int64_t)length;
    if (was_plain || !length_is_compressible(length) ||
        (!entry->added && context_random(ctx) % REWRITES_PER_PROMOTION == 0))
        return false;
    if (is_overloaded(ctx) && entry->added && !has_ample_room(backlog, length)) {
        note_skipped(ctx, entry->item);
        return false;
    }
    CHECK(!is_full(backlog));
    backlog->items[backlog->added++ % BACKLOG_MAX] = (struct backlogged){entry->slot, length};
    backlog->bytes += length;
    return true;
}

/* Only new items tell the learner how a dictionary does. Those that are compressed to make room may
 * be from before the values changed. */
static void pack_new_item(struct cache_ctx *ctx, struct packer *packer) {
    size_t length = packer->copy.value.bytes.len;
    if (pack_finish(packer, ctx, evict_for_chunk) == PACK_DONE)
        policy_refund(&ctx->tally, packer->saved);
    if (note_is_due(ctx, length) && note_restart(ctx, length))
        note_write(ctx, packer->kind, NOTE_COMPRESSED, length,
                   1 - (float)packer->saved / (float)length);
}

OUT_OF_LINE void backlog_step(struct cache_ctx *ctx) {
    struct backlog *backlog = &ctx->compress.backlog;
    struct backlogged item = backlog->items[backlog->taken++ % BACKLOG_MAX];
    backlog->bytes -= item.length;
    if (pack_begin_at(&backlog->packer, ctx, item.slot))
        pack_new_item(ctx, &backlog->packer);
    evict_allow_steps(ctx);
}

void backlog_make_way(struct cache_ctx *ctx) {
    while (unlikely(is_full(&ctx->compress.backlog)))
        backlog_step(ctx);
}
