/* heap.h: keeps glibc's malloc from holding on to freed memory. musl's has a single heap and gives
 * memory back by itself, so there these do nothing. */
#pragma once

#include <malloc.h>

/* Lets all threads share at most `count` heaps. Call it before they start. */
static inline void heap_limit_count(int count) {
#ifdef __GLIBC__
    mallopt(M_ARENA_MAX, count);
#else
    (void)count;
#endif
}

/* Gives the free memory of all heaps back to the system. */
static inline void heap_trim(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}
