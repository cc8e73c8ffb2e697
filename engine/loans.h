/* loans.h: the cache's memory that connections hold between their turns: uploads that are still
 * arriving, and pinned values that are still being sent. Eviction cannot free either, so each kind
 * may have only a share of the limit. Beyond that share, connections use buffers of their own.
 *
 * Threads: any. The counts are shared, but only large values that are slow to move change them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum loan_kind { LOAN_UPLOAD, LOAN_PIN, LOAN_KINDS };

/* Whether the share has room for so many more bytes just now. */
bool loan_is_possible(enum loan_kind kind, size_t bytes);
/* Counts them as lent, if it has. */
bool loan_take(enum loan_kind kind, size_t bytes);
void loan_return(enum loan_kind kind, size_t bytes);

bool loans_are_out(void);
/* The bytes that are lent beyond their shares, as after the limit was lowered. */
size_t loans_excess(void);
