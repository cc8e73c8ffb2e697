/* loans.h: the cache's memory that connections hold between their turns: uploads that are still
 * arriving, and pinned values that are still being sent. Eviction cannot free either, so each kind
 * may have only a share of the limit. Beyond that share, connections use buffers of their own.
 *
 * When a store needs the memory, the loans are recalled: no value is lent for a while, and the
 * connections close those of their clients that have stalled while holding one.
 *
 * Threads: any. The counts are shared, but only large values that are slow to move change them. */
#pragma once

#include "engine/context.h"

enum loan_kind { LOAN_UPLOAD, LOAN_PIN, LOAN_KINDS };

/* Whether the share has room for so many more bytes just now. */
bool loan_is_possible(enum loan_kind kind, size_t bytes);
/* Counts them as lent, if it has. */
bool loan_take(enum loan_kind kind, size_t bytes);
void loan_return(enum loan_kind kind, size_t bytes);

/* Call this before making room for an item of `bytes`. Returns false if the item cannot fit beside
 * what is lent, so that evicting for it would empty the cache in vain. */
bool loans_leave_room(const struct cache_ctx *ctx, size_t bytes);

/* A store is waiting for memory. */
void loans_recall(const struct cache_ctx *ctx);
bool loans_are_recalled(const struct cache_ctx *ctx);

bool loans_are_out(void);
/* The bytes that are lent beyond their shares, as after the limit was lowered. */
size_t loans_excess(void);

void loans_init(void);
