#include "engine/page_pool.h"

#include <pthread.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/region.h"

/* What a page costs beside itself: its struct page, and the crawler's note of it. */
#define PAGE_BOOKKEEPING 32

struct arena arena;

static struct {
    pthread_mutex_t lock;
    struct region memory, page_table;
    size_t limit, set_aside[ASIDE_USES];
    uint32_t empty;    /* list of pages that are resident and unused */
    uint32_t released; /* list of pages whose memory went back to the system */
    /* Written under the lock, and read without. */
    _Atomic uint32_t empty_count, resident, allowed, high_water;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER};

void push_page(uint32_t *list, uint32_t page) {
    arena.pages[page].next = *list;
    arena.pages[page].previous = NO_SLAB_PAGE;
    if (*list != NO_SLAB_PAGE)
        arena.pages[*list].previous = page;
    *list = page;
}

uint32_t remove_page(uint32_t *list, uint32_t page) {
    uint32_t next = arena.pages[page].next;
    uint32_t previous = arena.pages[page].previous;
    *(previous == NO_SLAB_PAGE ? list : &arena.pages[previous].next) = next;
    if (next != NO_SLAB_PAGE)
        arena.pages[next].previous = previous;
    return page;
}

/* Taking and returning pages */

static uint32_t extend_arena(void) {
    uint32_t page = pool.high_water;
    size_t offset = (size_t)page << arena.page_shift;
    /* One page more stays readable, for unlocked readers that run past the last chunk. */
    if (!region_extend(&pool.memory, offset + 2 * arena.page_size) ||
        !region_extend(&pool.page_table, (page + 1) * sizeof(struct page)))
        return NO_SLAB_PAGE;
    /* A huge page becomes resident all at once. So none is used for the first items, or when the
     * budget is nearly spent. */
    size_t room = (size_t)(pool.allowed - MIN(pool.allowed, pool.resident)) << arena.page_shift;
    if (offset >= 2 * HUGE_PAGE && offset % HUGE_PAGE == 0 && room >= 2 * HUGE_PAGE)
        region_prefer_huge(&pool.memory, offset, HUGE_PAGE);
    arena.pages[page].cls = NO_CLASS;
    pool.high_water++;
    return page;
}

static uint32_t take_released(void) {
    arena.pages[pool.released].released = false;
    return remove_page(&pool.released, pool.released);
}

bool pool_is_dry(void) {
    return pool.empty_count == 0 && pool.resident >= pool.allowed;
}

/* Under the pool's lock. */
static uint32_t take_from_system(void) {
    uint32_t page = pool.released != NO_SLAB_PAGE ? take_released() : extend_arena();
    pool.resident += page != NO_SLAB_PAGE;
    return page;
}

uint32_t pool_take(void) {
    uint32_t page = NO_SLAB_PAGE;
    pthread_mutex_lock(&pool.lock);
    if (pool.empty != NO_SLAB_PAGE) {
        page = remove_page(&pool.empty, pool.empty);
        pool.empty_count--;
    } else if (pool.resident < pool.allowed) {
        page = take_from_system();
    }
    pthread_mutex_unlock(&pool.lock);
    return page;
}

void pool_put(uint32_t page) {
    pthread_mutex_lock(&pool.lock);
    arena.pages[page].cls = NO_CLASS;
    push_page(&pool.empty, page);
    pool.empty_count++;
    pthread_mutex_unlock(&pool.lock);
}

/* Gives a page's memory back to the system. If several of our pages lie in one system page, that
 * happens when the last of them is released. */
static void put_released(uint32_t page) {
    push_page(&pool.released, page);
    arena.pages[page].released = true;
    uint32_t sharing = (uint32_t)howmany(region_system_page(), arena.page_size);
    uint32_t first = page - page % sharing;
    for (uint32_t other = first; other < MIN(first + sharing, pool.high_water); other++) {
        if (!arena.pages[other].released)
            return;
    }
    region_release(&pool.memory, (size_t)first << arena.page_shift, sharing * arena.page_size);
}

bool pool_overdraw(size_t most) {
    pthread_mutex_lock(&pool.lock);
    bool allowed = pool.resident < pool.allowed + (most >> arena.page_shift);
    uint32_t page = allowed ? take_from_system() : NO_SLAB_PAGE;
    pthread_mutex_unlock(&pool.lock);
    if (page != NO_SLAB_PAGE)
        pool_put(page);
    return page != NO_SLAB_PAGE;
}

bool pool_release_page(void) {
    pthread_mutex_lock(&pool.lock);
    uint32_t page = pool.empty;
    if (page != NO_SLAB_PAGE) {
        put_released(remove_page(&pool.empty, page));
        pool.empty_count--;
        pool.resident--;
    }
    pthread_mutex_unlock(&pool.lock);
    return page != NO_SLAB_PAGE;
}

/* The budget */

static void set_budget(size_t *field, size_t bytes) {
    pthread_mutex_lock(&pool.lock);
    *field = bytes;
    size_t for_pages = pool.limit;
    for (size_t use = 0; use < ASIDE_USES; use++)
        for_pages -= MIN(for_pages, pool.set_aside[use]);
    pool.allowed = (uint32_t)(for_pages / (arena.page_size + PAGE_BOOKKEEPING));
    pthread_mutex_unlock(&pool.lock);
}

void pool_set_limit(size_t limit) {
    set_budget(&pool.limit, limit);
}

void pool_set_aside(enum aside_use use, size_t bytes) {
    set_budget(&pool.set_aside[use], bytes);
}

size_t pool_aside_bytes(void) {
    size_t bytes = 0;
    pthread_mutex_lock(&pool.lock);
    for (size_t use = 0; use < ASIDE_USES; use++)
        bytes += pool.set_aside[use];
    pthread_mutex_unlock(&pool.lock);
    return bytes;
}

bool pool_over_budget(void) {
    return pool.resident > pool.allowed;
}

size_t pool_room(void) {
    int64_t unused = (int64_t)pool.allowed - pool.resident + pool.empty_count;
    return (size_t)MAX(unused, 0) << arena.page_shift;
}

/* Reports */

uint32_t arena_page_count(void) {
    return pool.high_water;
}

bool arena_holds(const void *address) {
    uintptr_t offset = (uintptr_t)address - (uintptr_t)arena.start;
    return offset % 2 == 0 && offset >> arena.page_shift < pool.high_water;
}

size_t arena_resident_bytes(void) {
    return (size_t)pool.resident << arena.page_shift;
}

size_t pool_page_count(void) {
    return pool.empty_count;
}

/* Setting up */

/* The limit can be raised later, as far as the machine's memory if the address space allows. */
static size_t capacity_for(size_t limit) {
    size_t machine = (size_t)sysconf(_SC_PHYS_PAGES) * region_system_page();
    struct rlimit address_space;
    getrlimit(RLIMIT_AS, &address_space);
    return MAX(limit, MIN(machine, address_space.rlim_cur / 4));
}

bool pool_init(size_t limit, size_t page_size) {
    size_t capacity = capacity_for(limit);
    if (!region_reserve(&pool.memory, capacity + SLAB_PAGE_MAX) ||
        !region_reserve(&pool.page_table, capacity / page_size * sizeof(struct page)))
        return false;
    arena = (struct arena){.start = pool.memory.start,
                           .pages = (struct page *)pool.page_table.start,
                           .capacity = capacity,
                           .page_size = page_size,
                           .page_shift = (unsigned)__builtin_ctzll(page_size)};
    pool.empty = pool.released = NO_SLAB_PAGE;
    pool.empty_count = pool.resident = pool.high_water = 0;
    memset(pool.set_aside, 0, sizeof pool.set_aside);
    pool_set_limit(limit);
    return true;
}

void pool_destroy(void) {
    region_free(&pool.memory);
    region_free(&pool.page_table);
}
