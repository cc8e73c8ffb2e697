/* dictionary.h: the dictionaries that exist, and when each may be freed.
 *
 * A dictionary is known by a small number. It starts as current, which lets new values use it. Once
 * retired it only serves to expand, and it is freed when it has no holds. A hold is a counted
 * reference: each item that was compressed with it has one, and so has a thread while it works on
 * such a value. Threads count their holds separately, so that they share no counter.
 *
 * A dictionary consists of pieces of values, which must not leak to other users or outlive a flush.
 * So it serves only one access class, which is a set of keys that the same users may read
 * (base/grants.h). And it serves only within one epoch, which ends at flush_all and when the grants
 * change.
 *
 * Threads: any, for the first group of functions. The learner (learn.h) alone, for the rest. */
#pragma once

#include "engine/context.h"

#define NO_DICTIONARY (-1)

uint64_t dictionary_epoch(void);

/* The caller makes sure that something else holds it meanwhile, such as a locked item. */
ALWAYS_INLINE void dictionary_hold(struct cache_ctx *ctx, unsigned number) {
    add_relaxed(&ctx->compress.holds[number], 1);
}

/* From any thread, not only the one that took the hold. */
ALWAYS_INLINE void dictionary_release(struct cache_ctx *ctx, unsigned number) {
    _Atomic uint64_t *releases = &ctx->compress.releases[number];
    atomic_store_explicit(releases, load_relaxed(releases) + 1, memory_order_release);
}

/* Returns NULL if there is no such dictionary. Other threads than the learner must hold it. */
const struct codebook *dictionary_codebook(unsigned number);

/* Returns the codebook if values of this access class may use it, or else NULL. It stays fit for
 * compressing, and may be held, until dictionary_end_compressing(). */
const struct codebook *dictionary_begin_compressing(struct cache_ctx *ctx, unsigned number,
                                                    uint64_t access_class);
void dictionary_end_compressing(struct cache_ctx *ctx);

/* For the learner */

/* Takes over the codebook, and returns its number. If there are too many dictionaries, or they
 * would take too much of the memory, it frees the codebook and returns NO_DICTIONARY. */
int dictionary_add(struct cache_ctx *ctx, struct codebook *book, uint64_t access_class,
                   uint64_t epoch);

/* Brings back a dictionary of an earlier run, as retired. */
enum codec_status dictionary_restore(struct cache_ctx *ctx, unsigned number, struct str content);

/* Whether it is current, and for this access class. */
bool dictionary_serves(unsigned number, uint64_t access_class);

bool dictionary_is_held(unsigned number);

/* Retires the dictionaries whose bits are not set in `needed`, those of an earlier epoch, and those
 * that have no item. Frees what it can of all that are retired. */
void dictionaries_tidy(struct cache_ctx *ctx, uint64_t needed);

/* While no other thread runs. */
void dictionaries_destroy(void);
