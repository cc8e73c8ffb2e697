#include "engine/operation.h"

#include "engine/compress/requests.h"
#include "engine/compress/shrink.h"
#include "engine/events.h"
#include "engine/evict.h"
#include "engine/flash/demote.h"
#include "engine/flash/listing.h"
#include "engine/flash/recall.h"
#include "engine/loans.h"
#include "engine/resize.h"
#include "engine/sizing.h"
#include "engine/value.h"

/* Other threads finish their writes well within this time. A store waits for longer only while
 * connections hold memory, which they will give back or be closed for. */
#define MEMORY_PATIENCE_MS 2000

void operation_open(struct entry *entry, struct cache_ctx *ctx, const struct cache_key *key) {
    entry->ctx = ctx;
    entry->key.name = key->name;
    entry->key.hash = key->hash;
    entry->key.hint = key->hint;
    entry->stripe = stripe_for(key->hash);
    entry->shortage = SHORT_OF_NOTHING;
    entry->added = entry->announced = entry->gave_up = false;
    entry->prepared.item = NULL;
    entry_lock(entry);
    if (events_wanted(EVENT_LOOKUP) && !operation_is_resumed(entry) &&
        (entry->item || !ctx->flash || !flash_has(entry)))
        entry_announce_lookup(entry);
}

static void drop_prepared(struct entry *entry) {
    if (unlikely(entry->prepared.item))
        item_free(entry->prepared.item, &entry->ctx->chunks);
    entry->prepared.item = NULL;
}

/* Brings the item back from flash to RAM if this hit has earned that. If there is no room just now,
 * its next hit tries again. */
OUT_OF_LINE static void close_flash(struct entry *entry) {
    if (flash_wants_recall(entry->ctx))
        flash_recall(entry->ctx, &entry->key);
    flash_end_operation(entry->ctx);
}

void operation_close(struct entry *entry) {
    struct cache_ctx *ctx = entry->ctx;
    bool sampled = events_sample_is_due(ctx);
    size_t length = unlikely(sampled) && entry->item ? item_plain_length(entry->item) : 0;
    if (entry->added && entry->item)
        compress_note_new_key(entry);
    if (unlikely(entry->flashed))
        flash_write_back(entry);
    stripe_unlock(entry->stripe);
    if (unlikely(ctx->flash))
        close_flash(entry);
    drop_prepared(entry);
    if (entry->added && ctx->until_resize-- == 0)
        resize_keep_up(ctx);
    if (policy_keep_up(&ctx->tally))
        sizing_survey();
    if (unlikely(ctx->mistaken_ttl))
        expiry_log_mistake(ctx);
    if (unlikely(sampled))
        events_send_sample(ctx, entry->key.name, length);
    events_deliver(ctx);
}

/* Each of the next three functions gets what a try lacked. It is called with the stripe locked, and
 * returns with it unlocked. */

/* Allocates the new item, evicting if need be. A large one is filled here too, unless it is an
 * append or prepend. Those would have to pin the old value while room is made, and eviction could
 * then not free it. So they leave the filling to get_copy(), on the next try. */
static bool get_chunks(struct entry *entry) {
    struct item_spec *spec = &entry->wanted;
    bool fills = entry->wanted_shape.extras & EXTRA_CHAIN && entry_source(entry, spec) == 0;
    bool was_compressed = entry->item && item_packing(entry->item);
    stripe_unlock(entry->stripe);
    drop_prepared(entry);
    struct item *item = loans_leave_room(entry->ctx, entry->wanted_shape.value_length)
                            ? evict_for_item(entry->ctx, entry->wanted_shape)
                            : NULL;
    /* Under -M, a key must not be lost only because its new value is written plain at first. */
    if (!item && was_compressed && !settings.evictions)
        item = item_alloc(entry->wanted_shape, &entry->ctx->chunks, shrink_find_chunk, entry->ctx);
    entry->prepared = (struct prepared){.item = item, .filled = fills};
    if (item && fills)
        item_fill(item, spec, entry->wanted_shape);
    return item != NULL;
}

/* Fills the prepared item. If that keeps the old value, the old item is pinned meanwhile. */
static void get_copy(struct entry *entry) {
    struct prepared *prepared = &entry->prepared;
    struct cache_value kept = {0};
    prepared->filled = true;
    prepared->source = entry_source(entry, &entry->wanted);
    if (prepared->source != 0)
        value_read(entry->ctx, entry->item, &kept);
    stripe_unlock(entry->stripe);
    if (prepared->source != 0)
        item_fill_from(prepared->item, &entry->wanted,
                       (struct value_cursor){kept.segment, kept.next});
    else
        item_fill(prepared->item, &entry->wanted, entry->wanted_shape);
    cache_unpin(entry->ctx, &kept);
}

static bool get_slot(struct entry *entry) {
    stripe_unlock(entry->stripe);
    return resize_relieve(entry->ctx, entry->key.hash);
}

static bool may_wait_for_memory(const struct cache_ctx *ctx) {
    uint64_t since_ms = ctx->client->wait.since_ms;
    return ctx->client->waker && settings.evictions &&
           (since_ms == 0 || ctx->now_ms < since_ms + MEMORY_PATIENCE_MS || loans_are_out());
}

/* What to wait for after an attempt to make room in RAM. */
static enum wait_reason wait_unless(struct entry *entry, bool found_room) {
    entry->gave_up = !found_room;
    if (found_room)
        return WAIT_NONE;
    if (flash_is_busy(entry->ctx)) {
        flash_await_buffer(entry->ctx);
        return WAIT_DISK;
    }
    return entry->shortage != SHORT_OF_SLOTS && may_wait_for_memory(entry->ctx) ? WAIT_MEMORY
                                                                                : WAIT_NONE;
}

/* Returns what the client must wait for, if anything. */
OUT_OF_LINE static enum wait_reason relieve_shortage(struct entry *entry) {
    if (unlikely(entry->ctx->flash)) /* An earlier request may have found flash busy. */
        flash_clear_busy(entry->ctx);
    switch (entry->shortage) {
    case SHORT_OF_CHUNKS:
        return wait_unless(entry, get_chunks(entry));
    case SHORT_OF_EXPANSION:
        return wait_unless(entry, compress_make_plain(entry));
    case SHORT_OF_RECORD:
        stripe_unlock(entry->stripe);
        return flash_must_wait(entry->ctx) ? WAIT_DISK : WAIT_NONE;
    case SHORT_OF_RECALL:
        stripe_unlock(entry->stripe);
        return wait_unless(entry, flash_recall(entry->ctx, &entry->key));
    case SHORT_OF_SLOTS:
        return wait_unless(entry, get_slot(entry));
    case SHORT_OF_COPY:
        get_copy(entry);
        return WAIT_NONE;
    default:
        stripe_unlock(entry->stripe);
        return WAIT_BUFFER;
    }
}

bool operation_retry(struct entry *entry) {
    if (likely(entry->shortage == SHORT_OF_NOTHING))
        return false;
    enum wait_reason reason = relieve_shortage(entry);
    if (reason != WAIT_NONE) {
        entry->ctx->client->wait.reason = reason;
        return false;
    }
    entry->shortage = SHORT_OF_NOTHING;
    entry_lock(entry);
    return true;
}

RARELY_RUN enum cache_status operation_suspend(struct entry *entry) {
    struct wait *wait = &entry->ctx->client->wait;
    if (wait->since_ms == 0) {
        wait->since_ms = entry->ctx->now_ms;
        stat_add(&entry->ctx->stats, memory_waits, wait->reason == WAIT_MEMORY);
    }
    if (wait->reason == WAIT_MEMORY)
        loans_recall(entry->ctx);
    drop_prepared(entry);
    if (entry->ctx->flash)
        flash_suspend_operation(entry->ctx);
    events_deliver(entry->ctx);
    return CACHE_WAIT;
}
