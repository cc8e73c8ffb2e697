/* compress.h: one value, from plain to compressed and back. doc/compression.md has the whole
 * design.
 *
 * Compressed bytes mean nothing without their packing: the word that gives their plain length and
 * their dictionary. Code that has such bytes outside a linked item must keep a hold on that
 * dictionary (dictionary.h), or it could be freed.
 *
 * Locks: compressing and expanding are slow, so no stripe may be locked for them. */
#pragma once

#include "engine/compress/kind.h"

/* If the plan has a dictionary for the kind, and the value shrinks by enough, returns it
 * compressed, in `room`. Otherwise the packing is 0. */
struct packed_value compress_value(struct cache_ctx *ctx, struct kind_id kind, struct str plain,
                                   struct buf *room);

/* Copies the stored bytes of a locked item to the start of `room`, and leaves enough room there to
 * expand them. They are NULL if memory ran out. */
struct packed_value compress_copy_out(struct cache_ctx *ctx, const struct item *item,
                                      struct buf *room);

/* Lets go of the dictionary of a value that one of those two returned. */
ALWAYS_INLINE void compress_release(struct cache_ctx *ctx, struct packed_value value) {
    if (value.packing)
        dictionary_release(ctx, packing_dictionary(value.packing));
}

/* Writes packing_length() bytes to `out`, which may be where `stored` lies. Logs and counts a
 * damaged value. */
enum codec_status compress_expand(struct cache_ctx *ctx, uint32_t packing, struct str stored,
                                  char *out);

/* Expands what compress_copy_out() returned, and releases it. It is then plain, and lies in `room`,
 * or where it was if that is NULL. */
enum codec_status compress_expand_copy(struct cache_ctx *ctx, struct packed_value *value,
                                       char *room);

/* Frees a thread's working memory. */
void compress_free_state(struct compress_state *state);
