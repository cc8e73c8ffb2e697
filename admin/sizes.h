/* sizes.h: the histogram of item sizes that -o track_sizes keeps. */
#pragma once

#include <stdint.h>

/* While the cache is still empty. */
void sizes_start(void);

/* Shows each size that has items, smallest first. Sizes are rounded up: to 32 bytes as far as a
 * megabyte, and to megabytes beyond. */
void sizes_list(void (*visit)(void *context, uint64_t size, uint64_t count), void *context);
