/* requests.h: compression's part in the operations of clients.
 *
 * A get copies the compressed bytes, unlocks the item, and expands the copy, unless its thread has
 * done that lately (recent.h). Now and then it also stores the item plain again, so hot items soon
 * cost no expanding. An operation that changes a part of a value, such as append, makes the item
 * plain first. For stores, see backlog.h. */
#pragma once

#include "engine/compress/repack.h"

/* Notes for the learner. The entry is locked. */

void compress_note_read_slowly(struct cache_ctx *ctx, const struct item *item, uint16_t history);
void compress_note_new_key_slowly(const struct entry *entry);

/* `history` is the item's from before the hit, and `length` its plain length. */
ALWAYS_INLINE void compress_note_read(struct cache_ctx *ctx, const struct item *item,
                                      uint16_t history, size_t length) {
    if (note_is_due(ctx, length))
        compress_note_read_slowly(ctx, item, history);
}

/* The same for an entry, whose item may be absent or compressed. */
ALWAYS_INLINE void compress_note_locked_read(const struct entry *entry) {
    if (!entry->item)
        return;
    uint16_t history = *slot_history(entry->slot);
    entry->ctx->compress.reading_hot = history_is_current(history);
    compress_note_read(entry->ctx, entry->item, history, item_plain_length(entry->item));
}

ALWAYS_INLINE void compress_note_new_key(const struct entry *entry) {
    if (note_is_due(entry->ctx, item_plain_length(entry->item)))
        compress_note_new_key_slowly(entry);
}

/* Notes a hit on flash as demand for its kind, since more memory would have spared that read. */
void compress_note_flash_read(const struct entry *entry, struct str stored);

/* Operations on compressed items */

/* Unlocks the entry, and tries to make its item plain. Returns false if memory ran out. */
bool compress_make_plain(struct entry *entry);

/* A get's two steps: the first with the entry locked, and the second once it is closed. The value
 * then lies in a buffer of the thread's. A damaged item is deleted, and is a miss. */
void compress_begin_read(const struct entry *entry);
/* The first step for a value that is in no item, because it comes from flash. */
void compress_begin_read_of(struct cache_ctx *ctx, uint32_t packing, struct str stored);
enum cache_status compress_finish_read(struct cache_ctx *ctx, struct cache_value *value);
