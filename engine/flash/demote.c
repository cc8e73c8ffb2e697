#include "engine/flash/demote.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include "engine/events.h"
#include "engine/flash/rescue.h"
#include "engine/flash/state.h"
#include "engine/reserve.h"
#include "engine/value.h"

/* ext_item_size counts stock's header, so that the same items qualify. */
#define STOCK_OVERHEAD 59
/* A longer value is copied with the stripe unlocked. */
#define LOCKED_COPY_MAX (16 * KB)
/* After this many victims in a row that flash would not take, eviction stops looking for one. */
#define SPARED_MAX 256
#define BUFFER_NAP_US 200

_Static_assert(LOCKED_COPY_MAX >= CACHE_PIN_MIN, "a value that is copied unlocked must be pinned");

size_t flash_smallest_item(void) {
    return (size_t)MAX(load_relaxed(&settings.ext_item_size) - STOCK_OVERHEAD, 0);
}

static bool qualifies(const struct entry *victim) {
    const struct item *item = victim->item;
    int64_t size = STOCK_OVERHEAD + item->key_length + (int64_t)item_plain_length(item);
    /* Flash drops its oldest items without knowing their keys, so it cannot honour a reserve. */
    return size >= load_relaxed(&settings.ext_item_size) &&
           (reserve_count == 0 || reserve_of(item_key(item)) < 0) &&
           (settings.evictions || index_has_room(victim->stripe));
}

/* The record for an item. It has the value's length, but not its bytes. */
static struct record record_of(const struct cache_ctx *ctx, const struct item *item) {
    struct item_meta meta = item_meta(item);
    int64_t now = flash_tier.tick_zero_ms / 1000 + ctx->now_seconds;
    return (struct record){
        .key = item_key(item),
        .value.len = item_value_length(item),
        .serial = meta.serial,
        .accessed = (uint32_t)(now - seconds_since(ctx, meta.accessed)),
        .stale = meta.marks & MARK_STALE,
        .binary_key = meta.marks & MARK_BINARY_KEY,
        .flags = meta.flags,
        .packing = item_packing(item),
        .own_cas = meta.own_cas,
        .distant_expiry = meta.expires < FLASH_EXPIRY_DISTANT
                              ? 0
                              : (uint64_t)flash_tier.tick_zero_ms + meta.expires * TICK_MS,
    };
}

static enum write_outcome reserve(struct flash_thread *thread, size_t size,
                                  struct write_room *room) {
    enum write_outcome outcome = appender_reserve(STREAM_NEW, size, room);
    if (outcome != WRITE_BUSY)
        return outcome;
    /* Ask to be signalled, and then try again: a buffer may have come free just before we asked. */
    thread->wants_buffer = true;
    outcome = appender_reserve(STREAM_NEW, size, room);
    /* That worked, so the request is taken back. But other clients of this thread may be waiting on
     * it, and the signal lets them try again. */
    if (outcome != WRITE_BUSY && atomic_exchange(&thread->wants_buffer, false))
        eventfd_write(thread->fetcher.queue.signal, 1);
    return outcome;
}

static void fill(struct cache_ctx *ctx, const struct write_room *room, const struct record *record,
                 struct value_cursor value) {
    for (char *out = record_begin(room->bytes, record); value.segment.at; item_next(&value))
        out = str_copy(out, value.segment);
    record_sum_value(room->bytes);
    record_seal(room->bytes, room->place);
    stat_inc(&ctx->stats, extstore_objects_written);
    stat_add(&ctx->stats, extstore_bytes_written, record_size(record));
}

/* Moves the key from the RAM table to the index. */
static void hand_over(struct entry *victim, const struct record *record, uint64_t address) {
    struct cache_ctx *ctx = victim->ctx;
    const struct item *item = victim->item;
    struct flash_entry flashed = {
        .size_code = flash_size_code(record_size(record)),
        .fetched = (item->marks & MARK_FETCHED) != 0,
        .token_sent = (item->marks & MARK_TOKEN_SENT) != 0,
        .unit = address >> device.unit_shift,
        .expires = MIN(item_expires(item), FLASH_EXPIRY_DISTANT),
    };
    page_hold_dictionary(ctx, address, record->packing);
    size_t displaced = index_insert(victim->stripe, victim->key.hash, flashed);
    stat_add(&ctx->stats, extstore_objects_evicted, displaced > 0);
    stat_add(&ctx->stats, extstore_bytes_evicted, displaced);
    if (events_wanted(EVENT_FLASH_WRITE))
        events_note(ctx, item, (struct cache_event){.kind = EVENT_FLASH_WRITE});
    entry_move_out(victim);
}

enum demotion flash_demote(struct entry *victim) {
    struct cache_ctx *ctx = victim->ctx;
    struct flash_thread *thread = ctx->flash;
    if (!qualifies(victim))
        return DEMOTION_REFUSED;
    struct record record = record_of(ctx, victim->item);
    bool large = record.value.len > LOCKED_COPY_MAX;
    if (large && thread->large.value.pinned)
        return DEMOTION_PUT_OFF;
    struct write_room room;
    enum write_outcome outcome = reserve(thread, record_size(&record), &room);
    thread->busy = outcome == WRITE_BUSY;
    if (outcome != WRITE_RESERVED)
        return thread->busy ? DEMOTION_PUT_OFF : DEMOTION_REFUSED;
    thread->spared = 0;
    if (large) {
        value_read(ctx, victim->item, &thread->large.value);
        thread->large.record = record;
        thread->large.room = room;
        thread->large.hash = victim->key.hash;
    } else {
        fill(ctx, &room, &record, item_value(victim->item));
        hand_over(victim, &record, room.place.address);
        appender_commit(&room);
    }
    return DEMOTION_DONE;
}

/* A pinned item keeps its key and value, but its other fields may change. */
static bool still_matches(const struct cache_ctx *ctx, const struct item *item,
                          const struct record *record) {
    struct record now = record_of(ctx, item);
    return now.serial == record->serial && now.own_cas == record->own_cas &&
           now.distant_expiry == record->distant_expiry;
}

static void finish_large(struct cache_ctx *ctx) {
    struct flash_thread *thread = ctx->flash;
    const struct cache_value *value = &thread->large.value;
    const struct record *record = &thread->large.record;
    fill(ctx, &thread->large.room, record, (struct value_cursor){value->segment, value->next});

    struct stripe *stripe = stripe_for(thread->large.hash);
    struct slot slot;
    stripe_lock(stripe);
    if (assoc_find_item(stripe, thread->large.hash, value->pinned, &slot) &&
        item_fate(ctx, stripe, value->pinned) == LOOKUP_FOUND &&
        still_matches(ctx, value->pinned, record)) {
        struct entry victim;
        entry_at(&victim, ctx, stripe, slot, thread->large.hash);
        hand_over(&victim, record, thread->large.room.place.address);
    }
    stripe_unlock(stripe);
    appender_commit(&thread->large.room);
    cache_unpin(ctx, value);
    thread->large.value.pinned = NULL;
}

void flash_finish_demotion(struct cache_ctx *ctx) {
    if (ctx->flash->large.value.pinned)
        finish_large(ctx);
}

bool flash_spares(struct cache_ctx *ctx) {
    return load_relaxed(&flash_tier.prefers_large) && ++ctx->flash->spared % SPARED_MAX != 0;
}

void flash_note_kept(struct cache_ctx *ctx) {
    ctx->flash->discouraged = ++ctx->flash->spared % SPARED_MAX == 0;
}

bool flash_halts_eviction(const struct cache_ctx *ctx) {
    return ctx->flash && (ctx->flash->busy || ctx->flash->discouraged);
}

bool flash_is_busy(const struct cache_ctx *ctx) {
    return ctx->flash && ctx->flash->busy;
}

void flash_clear_busy(struct cache_ctx *ctx) {
    if (ctx->flash)
        ctx->flash->busy = ctx->flash->discouraged = false;
}

bool flash_nap(struct cache_ctx *ctx) {
    if (ctx->client->waker || ctx->doing_chores)
        return false;
    usleep(BUFFER_NAP_US);
    return true;
}

void flash_await_buffer(struct cache_ctx *ctx) {
    struct flash_client *client = &ctx->client->flash;
    stat_add(&ctx->stats, extstore_store_waits, ctx->client->wait.since_ms == 0);
    if (!client->waits_to_write)
        list_append(&ctx->flash->writers, &client->link);
    client->waits_to_write = true;
}
