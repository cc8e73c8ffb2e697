/* page_pool.h: the cache's memory, as pages. One arena of address space is cut into small pages.
 * The pool has those that no slab class is using, and keeps all of them within the memory limit.
 *
 * Threads: any. Locks: the pool has one, which is never held on return. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/util.h"

#define SLAB_PAGE_MAX (64 * KB)
#define NO_SLAB_PAGE UINT32_MAX
#define NO_CLASS UINT8_MAX

/* Guarded by the lock of its class, or by the pool's while it has none. */
struct page {
    uint32_t next, previous;
    uint16_t first_free; /* offset in the page */
    uint16_t free_count;
    _Atomic uint8_t cls;
    bool draining;
    bool released; /* always guarded by the pool's lock */
};

/* Fixed by pool_init(). */
extern struct arena {
    char *start;
    struct page *pages; /* by number */
    size_t capacity;    /* the highest memory limit that it can serve */
    size_t page_size;
    unsigned page_shift;
} arena;

/* `page_size` is a power of two. A page takes no memory until it is used. */
bool pool_init(size_t limit, size_t page_size);
void pool_destroy(void);

ALWAYS_INLINE char *page_start(uint32_t page) {
    return arena.start + ((size_t)page << arena.page_shift);
}

ALWAYS_INLINE uint32_t page_of(const void *address) {
    return (uint32_t)((size_t)((const char *)address - arena.start) >> arena.page_shift);
}

/* A list of pages is the number of its first, or NO_SLAB_PAGE. The caller locks it. */
void push_page(uint32_t *list, uint32_t page);
uint32_t remove_page(uint32_t *list, uint32_t page);

/* Returns NO_SLAB_PAGE if the budget allows no more. */
uint32_t pool_take(void);
void pool_put(uint32_t page);
/* Whether pool_take() would seem to fail; takes no lock. */
bool pool_is_dry(void);

/* The budget. Pages get what is left of the limit after the memory set aside for these uses. */
enum aside_use { ASIDE_TABLE, ASIDE_DICTIONARIES, ASIDE_FLASH, ASIDE_USES };
void pool_set_limit(size_t limit);
void pool_set_aside(enum aside_use use, size_t bytes);
size_t pool_aside_bytes(void);
bool pool_over_budget(void);
/* The bytes of the pages that no class has yet, within the budget. */
size_t pool_room(void);
/* Adds a page to the pool, unless that would exceed the budget by more than `most` bytes. For work
 * that needs some memory in order to free more. */
bool pool_overdraw(size_t most);
/* Gives one page of the pool back to the system; false if the pool is empty. */
bool pool_release_page(void);

/* Reports. Every page below this number can be read. */
uint32_t arena_page_count(void);
/* Whether this is an even address within those pages. It checks a pointer that was read without a
 * lock. */
bool arena_holds(const void *address);
size_t arena_resident_bytes(void);
size_t pool_page_count(void);
