#include "engine/compress/requests.h"

#include "engine/compress/overload.h"
#include "engine/events.h"
#include "engine/evict.h"
#include "engine/flash/lookup.h"

/* Promotion makes a compressed item plain. It pays only for a really hot item, because compressing
 * it again costs about as much as expanding it four times. So an item that seems hot is promoted at
 * random, on one use in USES_PER_PROMOTION. A use of a recent copy costs little more than the
 * stripe's lock, so it counts for less. */
#define USES_PER_PROMOTION 32
#define RECENT_USES_PER_PROMOTION 256

/* A hit after this many generations would probably have been a miss with much less memory. */
#define LATE_AGE 8

/* Notes */

RARELY_RUN void compress_note_read_slowly(struct cache_ctx *ctx, const struct item *item,
                                          uint16_t history) {
    size_t length = item_plain_length(item);
    bool needed_memory = history_uses(history) == 0 ||
                         history_age(history, load_relaxed(&policy.generation)) >= LATE_AGE;
    if (note_restart(ctx, length) && needed_memory)
        note_write(ctx, kind_of_item(item), NOTE_WANTED, length, 0);
}

/* A new key has uses only if its ghost brought them: it was evicted, and is wanted again. */
RARELY_RUN void compress_note_new_key_slowly(const struct entry *entry) {
    size_t length = item_plain_length(entry->item);
    if (!note_restart(entry->ctx, length))
        return;
    struct kind_id kind = kind_of_item(entry->item);
    note_write(entry->ctx, kind, NOTE_STORED, length, 0);
    if (history_uses(*slot_history(entry->slot)) > 0)
        note_write(entry->ctx, kind, NOTE_WANTED, length, 0);
}

void compress_note_flash_read(const struct entry *entry, struct str stored) {
    uint32_t packing = item_packing(entry->item);
    size_t length = packing ? packing_length(packing) : stored.len;
    if (!note_is_due(entry->ctx, length) || !note_restart(entry->ctx, length))
        return;
    uint8_t format = packing ? packing_format(packing) : format_of(stored.at);
    note_write(entry->ctx, kind_of(entry->key.name, format), NOTE_WANTED, length, 0);
}

/* Compressed items */

static struct value_id id_of(const struct item_version *version) {
    return (struct value_id){version->hash, version->serial};
}

OUT_OF_LINE void compress_begin_read(const struct entry *entry) {
    struct compress_state *state = &entry->ctx->compress;
    state->reading.version = repack_version(entry);
    const char *recent = recent_find(&state->recent, id_of(&state->reading.version));
    state->reading.value =
        recent ? (struct packed_value){.bytes = {recent, item_plain_length(entry->item)}}
               : compress_copy_out(entry->ctx, entry->item, &state->for_request);
}

OUT_OF_LINE void compress_begin_read_of(struct cache_ctx *ctx, uint32_t packing,
                                        struct str stored) {
    struct compress_state *state = &ctx->compress;
    state->reading = (struct copied_item){0};
    state->for_request.len = 0;
    char *copy = buf_reserve(&state->for_request, MAX(stored.len, packing_length(packing)));
    if (!copy)
        return;
    str_copy(copy, stored);
    dictionary_hold(ctx, packing_dictionary(packing));
    state->reading.value = (struct packed_value){packing, {copy, stored.len}};
}

/* Expands the value to a place among the thread's recent ones, or else where it lies. */
static enum codec_status expand_and_keep(struct cache_ctx *ctx, struct copied_item *reading) {
    struct recent *recent = &ctx->compress.recent;
    size_t length = packing_length(reading->value.packing);
    char *room = length > 0 && reading->version.item ? recent_reserve(recent, length) : NULL;
    enum codec_status status = compress_expand_copy(ctx, &reading->value, room);
    if (room && status == CODEC_OK)
        recent_add(recent, id_of(&reading->version), length);
    return status;
}

static enum codec_status expand_what_was_read(struct cache_ctx *ctx) {
    struct copied_item *reading = &ctx->compress.reading;
    enum codec_status status = expand_and_keep(ctx, reading);
    if (status != CODEC_DAMAGED)
        return status;
    struct entry entry;
    if (!reading->version.item) {
        flash_lose_last_found(ctx);
    } else if (repack_lock(ctx, &reading->version, &entry)) {
        entry_delete(&entry);
        stripe_unlock(entry.stripe);
        events_deliver(ctx);
    }
    return status;
}

/* Returns false if there was no memory for it. */
static bool promote_what_was_read(struct cache_ctx *ctx) {
    const struct copied_item *reading = &ctx->compress.reading;
    enum repack_status status = repack(ctx, &reading->version, reading->value, evict_for_chunk);
    if (status == REPACK_DONE) {
        stat_inc(&ctx->stats, decompressed_items);
        overload_spend(ctx, reading->value.bytes.len - reading->version.shape.value_length);
    }
    return status != REPACK_NO_MEMORY;
}

/* Under -M, memory that went to a hot item could make a store fail. */
static bool may_promote(void) {
    return settings.evictions || pool_room() > (size_t)settings.maxbytes / 8;
}

/* When nothing has to be compressed in its place, any item that has been used often is worth it. */
static bool deserves_promotion(struct cache_ctx *ctx, unsigned one_in) {
    if (overload_has_ample_leeway(ctx))
        return history_uses(ctx->compress.reading.version.history) == POLICY_USES - 1;
    return ctx->compress.reading_hot && context_random(ctx) % one_in == 0;
}

OUT_OF_LINE enum cache_status compress_finish_read(struct cache_ctx *ctx,
                                                   struct cache_value *value) {
    const struct copied_item *reading = &ctx->compress.reading;
    unsigned one_in = reading->value.packing ? USES_PER_PROMOTION : RECENT_USES_PER_PROMOTION;
    enum codec_status status = expand_what_was_read(ctx);
    if (status != CODEC_OK)
        return status == CODEC_DAMAGED ? CACHE_NOT_FOUND : CACHE_NO_MEMORY;
    *value = (struct cache_value){.segment = reading->value.bytes};
    if (reading->version.item && deserves_promotion(ctx, one_in) && may_promote())
        promote_what_was_read(ctx);
    return CACHE_OK;
}

bool compress_make_plain(struct entry *entry) {
    compress_begin_read(entry);
    stripe_unlock(entry->stripe);
    enum codec_status status = expand_what_was_read(entry->ctx);
    return status == CODEC_OK ? promote_what_was_read(entry->ctx) : status == CODEC_DAMAGED;
}
