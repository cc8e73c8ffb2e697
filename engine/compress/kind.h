/* kind.h: kinds of value, and how workers and the learner tell each other about them.
 *
 * A value's kind is a guess at what it looks like, and at who reads it. It has three parts: the
 * key's access class, the first word of the key, and a format that the value's first bytes suggest.
 * Keys whose first word is rare count together, as a kind with no prefix.
 *
 * Workers write notes on a sample of their traffic. The learner reads them, and publishes a plan:
 * the dictionary for each kind that is worth compressing. Neither ever waits for the other. */
#pragma once

#include "engine/compress/dictionary.h"

#define KINDS_MAX 64

/* Shorter values have too little to save. It is also how many bytes decide a value's format. */
#define COMPRESS_MIN 48

ALWAYS_INLINE bool length_is_compressible(size_t length) {
    return length >= COMPRESS_MIN && length <= CODEC_VALUE_MAX;
}

/* Reads COMPRESS_MIN bytes. */
uint8_t format_of(const char *value);

struct kind_id kind_of(struct str key, uint8_t format);

/* For a locked item whose plain length is compressible. */
struct kind_id kind_of_item(const struct item *item);

static inline struct kind_id kind_without_prefix(struct kind_id kind) {
    return (struct kind_id){.access_class = kind.access_class, .format = kind.format};
}

static inline bool kind_equals(struct kind_id a, struct kind_id b) {
    return a.access_class == b.access_class && a.prefix == b.prefix && a.format == b.format;
}

/* The plan */

struct plan_entry {
    struct kind_id kind;
    /* With NO_DICTIONARY its values stay plain, even if the kind without a prefix has one. */
    int dictionary;
};

/* How many entries the plan has. It is 0 while nothing is worth compressing. */
extern _Atomic unsigned plan_length;

/* Returns a number, or NO_DICTIONARY. While the plan changes the answer may be wrong, which
 * dictionary_begin_compressing() makes harmless. */
int plan_dictionary_for(struct kind_id kind);

/* For the learner. */
void plan_publish(const struct plan_entry *entries, unsigned count);

/* Notes */

/* Counts a value as traffic, and returns whether it falls in the sample. If so, the caller must
 * call note_restart(). */
ALWAYS_INLINE bool note_is_due(struct cache_ctx *ctx, size_t length) {
    return unlikely((ctx->compress.until_note -= (int64_t)length) < 0);
}

/* Draws the distance to the next sample. Returns whether a note on this value is of any use. */
bool note_restart(struct cache_ctx *ctx, size_t length);

/* Drops the note if the learner has fallen behind. May be called under a stripe's lock. */
void note_write(struct cache_ctx *ctx, struct kind_id kind, enum note_type type, size_t length,
                float left);

/* For the learner: takes the oldest note of that thread, if it has any. */
bool note_read(struct cache_ctx *writer, struct traffic_note *note);
