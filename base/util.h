/* util.h: sizes and small arithmetic. */
#pragma once

#include <stddef.h>
#include <sys/param.h> /* MIN, MAX, howmany, roundup */

#define KB ((size_t)1 << 10)
#define MB ((size_t)1 << 20)
#define GB ((size_t)1 << 30)

#define CACHE_LINE 64

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CLAMP(value, low, high) MIN(MAX(value, low), high)

/* For the few functions on the path of every request that the compiler would leave out of line. */
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
