/* util.h: sizes and small arithmetic. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <sys/param.h> /* MIN, MAX, howmany, roundup */

#define KB ((size_t)1 << 10)
#define MB ((size_t)1 << 20)
#define GB ((size_t)1 << 30)

#define CACHE_LINE 64

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
/* The struct of that type which has `pointer` as its `field`. */
#define CONTAINER_OF(pointer, type, field) ((type *)((char *)(pointer)-offsetof(type, field)))
#define CLAMP(value, low, high) MIN(MAX(value, low), high)

/* For the few functions on the path of every request that the compiler would leave out of line. */
#define ALWAYS_INLINE static inline __attribute__((always_inline))
/* Compiles an operation with all that it calls as one function, but for what the next two mark.
 * Without `hot`, gcc takes what lies behind many checks to be rare, and makes it small and slow. */
#define HOT_PATH __attribute__((flatten, hot))
#define OUT_OF_LINE __attribute__((noinline))
#define RARELY_RUN __attribute__((noinline, cold))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Marks a function that reads shared memory without its lock, for hints only: whatever it finds is
 * checked again under the lock before anything relies on it. */
#define UNLOCKED_HINT __attribute__((no_sanitize("thread")))

/* Into the second-level cache. The first level has room for only a few fetches at a time, and some
 * processors drop a prefetch that finds none. */
ALWAYS_INLINE void prefetch_to_read(const void *address) {
    __builtin_prefetch(address, 0, 2);
}

/* Also takes the line from other cores, which gcc's builtin does only for chosen x86 processors. */
ALWAYS_INLINE void prefetch_to_write(const void *address) {
#if defined(__x86_64__)
    __asm__ volatile("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

enum intent { TO_READ, TO_WRITE };

ALWAYS_INLINE void prefetch(const void *address, enum intent intent) {
    if (intent == TO_WRITE)
        prefetch_to_write(address);
    else
        prefetch_to_read(address);
}

/* Starts to fetch the cache lines of `size` bytes. The hardware's prefetcher takes over after the
 * first kilobyte. A loop would end at a point that the processor cannot predict, so the last line
 * is asked for again and again instead. */
ALWAYS_INLINE void prefetch_bytes(const void *bytes, size_t size, enum intent intent) {
    const char *start = bytes;
    if (size <= 2 * CACHE_LINE) {
        prefetch(start, intent);
        prefetch(start + size / 2, intent);
        prefetch(start + size - 1, intent);
        return;
    }
#pragma GCC unroll 17
    for (size_t offset = 0; offset <= KB; offset += CACHE_LINE)
        prefetch(start + MIN(offset, size - 1), intent);
}

/* For an atomic whose value orders nothing else. */
#define load_relaxed(object) atomic_load_explicit(object, memory_order_relaxed)
#define store_relaxed(object, value) atomic_store_explicit(object, value, memory_order_relaxed)
/* Cheaper than an atomic addition, and right only where one thread does all the writing. */
#define add_relaxed(object, amount)                                                                \
    do {                                                                                           \
        __typeof__(object) counter_ = (object);                                                    \
        store_relaxed(counter_, load_relaxed(counter_) + (amount));                                \
    } while (0)
