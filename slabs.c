#include "slabs.h"

#include <pthread.h>
#include <string.h>

#include "base/check.h"
#include "base/region.h"
#include "base/stats.h"

#define PAGE_MIN (4 * KB)
/* Each class in use leaves a page partly empty, so a cache should have many more pages than there
 * are classes. It makes do with fewer if they can then be as large as the system's pages. */
#define PAGES_WANTED 2048
#define PAGES_NEEDED 512
#define CHUNK_MIN 24
/* The threads' caches together hold at most 1/CACHED_SHARE of the limit. */
#define CACHED_SHARE 32
/* How many of a class's pages are compared to find the emptiest. */
#define DRAIN_CANDIDATES 16

/* The start of a free chunk. The zeros keep a page scan from taking it for an item. */
struct free_chunk {
    uint64_t zero;
    uint16_t next; /* offset in the page */
} __attribute__((packed));

struct slab_class {
    pthread_mutex_t lock;
    _Atomic bool has_free; /* for a look without the lock, which a full cache would hammer */
    uint32_t partial;      /* list of the pages that have free chunks and are not draining */
    uint32_t per_page;
    uint32_t cache_depth;
    uint64_t page_count;
    uint64_t free_count;    /* in the partial pages */
    uint64_t draining_free; /* and in those that are draining */
} __attribute__((aligned(CACHE_LINE)));

struct slab_geometry slabs;

static struct slab_class classes[SLAB_CLASSES_MAX];
static struct chunk_cache *all_caches;

/* A bit for each class that has enough free chunks to give up a page. It rarely changes, so it is
 * cheap to poll. */
static _Atomic uint64_t spare_classes[SLAB_CLASSES_MAX / 64];

/* Classes. The caller holds the class's lock. */

/* Giving up a page takes a page's worth of free chunks. This asks for half a page more, or a class
 * would lose each new page straight away. */
static bool has_spare(const struct slab_class *cls) {
    return cls->free_count >= cls->per_page + cls->per_page / 2;
}

/* First updates the two hints that other threads read without the lock. */
static void unlock_class(struct slab_class *cls) {
    size_t index = (size_t)(cls - classes);
    uint64_t bit = (uint64_t)1 << index % 64;
    if (has_spare(cls) != ((load_relaxed(&spare_classes[index / 64]) & bit) != 0))
        spare_classes[index / 64] ^= bit;
    store_relaxed(&cls->has_free, cls->free_count > 0);
    pthread_mutex_unlock(&cls->lock);
}

static void push_free(struct page *page, void *chunk) {
    *(struct free_chunk *)chunk = (struct free_chunk){.next = page->first_free};
    page->first_free = (uint16_t)((size_t)((char *)chunk - arena.start) & (arena.page_size - 1));
    page->free_count++;
}

static void enlist_page(struct slab_class *cls, uint32_t page) {
    push_page(&cls->partial, page);
    cls->free_count += arena.pages[page].free_count;
}

static void delist_page(struct slab_class *cls, uint32_t page) {
    remove_page(&cls->partial, page);
    cls->free_count -= arena.pages[page].free_count;
}

static bool add_page(struct slab_class *cls) {
    uint32_t page = pool_take();
    if (page == NO_SLAB_PAGE)
        return false;
    size_t index = (size_t)(cls - classes);
    arena.pages[page].free_count = 0;
    for (size_t i = cls->per_page; i-- > 0;)
        push_free(&arena.pages[page], page_start(page) + i * slabs.chunk_size[index]);
    arena.pages[page].cls = (uint8_t)index;
    enlist_page(cls, page);
    cls->page_count++;
    return true;
}

static void *take_chunk(struct slab_class *cls, uint32_t page) {
    struct free_chunk *chunk =
        (struct free_chunk *)(page_start(page) + arena.pages[page].first_free);
    cls->free_count--;
    if (--arena.pages[page].free_count ==
        0) /* then the chunk is not read, which saves a cache miss */
        delist_page(cls, page);
    else
        arena.pages[page].first_free = chunk->next;
    return chunk;
}

/* For a page that is on no list. An empty one goes to the pool, and then this returns true. One
 * with some free chunks joins the class's partial pages. */
static bool settle_page(struct slab_class *cls, uint32_t page) {
    bool empty = arena.pages[page].free_count == cls->per_page;
    if (empty) {
        cls->page_count--;
        pool_put(page);
    } else if (arena.pages[page].free_count > 0) {
        enlist_page(cls, page);
    }
    return empty;
}

static void return_chunk(struct slab_class *cls, void *chunk) {
    uint32_t number = page_of(chunk);
    struct page *page = &arena.pages[number];
    push_free(page, chunk);
    if (page->draining) {
        cls->draining_free++;
        return;
    }
    if (page->free_count > 1) {
        cls->free_count++;
        if (page->free_count < cls->per_page)
            return;
        delist_page(cls, number);
    }
    settle_page(cls, number);
}

/* The threads' caches */

static void put_chunk(struct chunk_cache *cache, unsigned index, unsigned place, void *chunk) {
    atomic_store_explicit(&cache->chunks[index][place], chunk, memory_order_release);
}

/* Whether the class's next chunk would take the pool's last page, or could not be had at all. */
static bool class_runs_short(unsigned cls) {
    return !load_relaxed(&classes[cls].has_free) && pool_room() <= arena.page_size;
}

/* Returns one chunk, or NULL, and puts some more in the empty cache. */
static void *refill_cache(struct chunk_cache *cache, unsigned index) {
    struct slab_class *cls = &classes[index];
    if (!load_relaxed(&cls->has_free) && pool_is_dry())
        return NULL;
    void *first = NULL;
    pthread_mutex_lock(&cls->lock);
    bool adds_page = cls->partial == NO_SLAB_PAGE;
    if (!adds_page || add_page(cls)) {
        cache->needs_page |= adds_page && pool_is_dry();
        /* The stack is filled from the top down, so that a fresh page is used from its start. The
         * chunks come from each page in turn, so that the cache misses overlap. */
        unsigned count = (unsigned)MIN(cls->cache_depth / 2 + 1, cls->free_count);
        store_relaxed(&cache->counts[index], (uint8_t)(count - 1));
        for (uint32_t page = cls->partial; count-- > 0;) {
            uint32_t next = arena.pages[page].next;
            if (first)
                put_chunk(cache, index, count, take_chunk(cls, page));
            else
                first = take_chunk(cls, page);
            page = next != NO_SLAB_PAGE ? next : cls->partial;
        }
    }
    unlock_class(cls);
    return first;
}

/* Returns the chunks in places `from` to `to` - 1 of a stack to their class. Any thread may call
 * it. */
static void take_back(struct chunk_cache *cache, unsigned index, unsigned from, unsigned to) {
    struct slab_class *cls = &classes[index];
    pthread_mutex_lock(&cls->lock);
    while (to-- > from) {
        void *_Atomic *place = &cache->chunks[index][to];
        void *chunk = load_relaxed(place) ? atomic_exchange(place, NULL) : NULL;
        if (chunk)
            return_chunk(cls, chunk);
    }
    unlock_class(cls);
}

OUT_OF_LINE void *slabs_alloc(struct chunk_cache *cache, unsigned cls) {
    void *chunk = NULL;
    for (unsigned count = load_relaxed(&cache->counts[cls]); !chunk && count > 0;) {
        chunk = atomic_exchange_explicit(&cache->chunks[cls][--count], NULL, memory_order_acquire);
        store_relaxed(&cache->counts[cls], (uint8_t)count);
    }
    if (!chunk)
        chunk = refill_cache(cache, cls);
    /* Prefetches the chunk for the next call, which has probably left the processor's cache. */
    unsigned left = load_relaxed(&cache->counts[cls]);
    const void *next = left > 0 ? load_relaxed(&cache->chunks[cls][left - 1]) : NULL;
    if (next)
        prefetch_bytes(next, slabs.chunk_size[cls], TO_WRITE);
    else if (chunk && class_runs_short(cls))
        cache->shortages[cls / 64] |= (uint64_t)1 << cls % 64;
    return chunk;
}

bool slabs_review_shortages(struct chunk_cache *cache) {
    for (unsigned word = 0; word < COUNT_OF(cache->shortages); word++) {
        for (uint64_t *bits = &cache->shortages[word]; *bits != 0; *bits &= *bits - 1) {
            unsigned cls = word * 64 + (unsigned)__builtin_ctzll(*bits);
            if (load_relaxed(&cache->counts[cls]) == 0 && class_runs_short(cls))
                return true;
        }
    }
    cache->needs_page &= pool_is_dry();
    return cache->needs_page;
}

void slabs_forget_shortages(struct chunk_cache *cache) {
    memset(cache->shortages, 0, sizeof cache->shortages);
    cache->needs_page = false;
}

OUT_OF_LINE void slabs_free(struct chunk_cache *cache, unsigned cls, void *chunk) {
    unsigned count = load_relaxed(&cache->counts[cls]);
    ((struct free_chunk *)chunk)->zero = 0;
    put_chunk(cache, cls, count++, chunk);
    if (count > classes[cls].cache_depth) {
        take_back(cache, cls, classes[cls].cache_depth / 2, count);
        count = classes[cls].cache_depth / 2;
    }
    store_relaxed(&cache->counts[cls], (uint8_t)count);
}

static unsigned count_cached(const struct chunk_cache *cache, unsigned cls) {
    unsigned cached = 0;
    for (unsigned place = load_relaxed(&cache->counts[cls]); place-- > 0;)
        cached += load_relaxed(&cache->chunks[cls][place]) != NULL;
    return cached;
}

/* Takes back every thread's cached chunks of these classes. */
static void recall(unsigned first_class, unsigned end_class) {
    for (struct chunk_cache *cache = all_caches; cache; cache = cache->next) {
        for (unsigned cls = first_class; cls < end_class; cls++) {
            if (count_cached(cache, cls) > 0)
                take_back(cache, cls, 0, load_relaxed(&cache->counts[cls]));
        }
    }
}

void slabs_recall_all(void) {
    recall(0, slabs.class_count);
}

/* Draining */

/* Picks a page to empty, if the class's other pages have room for all that is on it. No more chunks
 * are handed out from that page. */
static bool withdraw_page(unsigned index, struct page_view *view) {
    struct slab_class *cls = &classes[index];
    pthread_mutex_lock(&cls->lock);
    bool possible = cls->free_count >= cls->per_page;
    if (possible) {
        uint32_t emptiest = cls->partial;
        uint32_t page = emptiest;
        for (int i = 0; i < DRAIN_CANDIDATES && page != NO_SLAB_PAGE;
             i++, page = arena.pages[page].next) {
            if (arena.pages[page].free_count > arena.pages[emptiest].free_count)
                emptiest = page;
        }
        delist_page(cls, emptiest);
        arena.pages[emptiest].draining = true;
        cls->draining_free += arena.pages[emptiest].free_count;
        *view = slabs_view(emptiest);
    }
    unlock_class(cls);
    if (possible)
        recall(index, index + 1);
    return possible;
}

bool slabs_have_spare(void) {
    uint64_t any = 0;
    for (unsigned word = 0; word < COUNT_OF(spare_classes); word++)
        any |= load_relaxed(&spare_classes[word]);
    return any != 0;
}

bool slabs_drain_begin(bool desperate, struct page_view *page) {
    for (unsigned word = 0; word < COUNT_OF(spare_classes); word++) {
        uint64_t bits = desperate ? UINT64_MAX : load_relaxed(&spare_classes[word]);
        for (; bits != 0; bits &= bits - 1) {
            unsigned cls = word * 64 + (unsigned)__builtin_ctzll(bits);
            if (cls < slabs.class_count && withdraw_page(cls, page))
                return true;
        }
    }
    return false;
}

void slabs_drain_chunk(const struct page_view *page, void *chunk) {
    struct slab_class *cls = &classes[page->cls];
    pthread_mutex_lock(&cls->lock);
    return_chunk(cls, chunk);
    unlock_class(cls);
}

bool slabs_drain_end(const struct page_view *page) {
    struct slab_class *cls = &classes[page->cls];
    uint32_t number = page_of(page->start);
    recall(page->cls, page->cls + 1);
    pthread_mutex_lock(&cls->lock);
    arena.pages[number].draining = false;
    cls->draining_free -= arena.pages[number].free_count;
    bool emptied = settle_page(cls, number);
    unlock_class(cls);
    return emptied;
}

/* Reports */

struct page_view slabs_view(uint32_t page) {
    unsigned cls = arena.pages[page].cls;
    return (struct page_view){page_start(page), cls, cls == NO_CLASS ? 0 : classes[cls].per_page};
}

struct class_usage slabs_usage(unsigned index) {
    struct slab_class *cls = &classes[index];
    pthread_mutex_lock(&cls->lock);
    struct class_usage usage = {cls->page_count, cls->page_count * cls->per_page,
                                cls->free_count + cls->draining_free};
    pthread_mutex_unlock(&cls->lock);
    for (struct chunk_cache *cache = all_caches; cache; cache = cache->next)
        usage.free_chunks = MIN(usage.free_chunks + count_cached(cache, index), usage.chunks);
    return usage;
}

/* Setting up */

static void add_class(size_t size, size_t cached_bytes) {
    CHECK(slabs.class_count < SLAB_CLASSES_MAX && size > 0);
    slabs.chunk_size[slabs.class_count] = (uint32_t)size;
    classes[slabs.class_count++] = (struct slab_class){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .partial = NO_SLAB_PAGE,
        .per_page = (uint32_t)(arena.page_size / size),
        .cache_depth = (uint32_t)MIN(cached_bytes / size, CHUNK_CACHE_DEPTH - 1),
    };
}

/* Item classes rise in small steps. Each is stretched to the largest size that still puts as many
 * chunks on a page. The classes for pieces follow, and double up to a whole page. */
static void choose_classes(size_t cached_bytes) {
    size_t grain = (size_t)1 << slabs.ref_shift;
    slabs.class_count = 0;
    for (size_t size = roundup(CHUNK_MIN, grain); size <= slabs.item_chunk_max;) {
        size = arena.page_size / (arena.page_size / size) / grain * grain;
        add_class(size, cached_bytes);
        size_t step = MAX(grain, size / (size < 128 ? 32 : 16) / grain * grain);
        size = size == slabs.item_chunk_max ? SIZE_MAX : MIN(size + step, slabs.item_chunk_max);
    }
    slabs.first_piece_class = slabs.class_count;
    for (size_t size = slabs.item_chunk_max; size <= arena.page_size; size *= 2)
        add_class(size, cached_bytes);

    for (size_t half = 0, cls = 0; half <= slabs.item_chunk_max / 2; half++) {
        cls += slabs.chunk_size[cls] < 2 * half;
        slabs.class_by_half_size[half] = (uint8_t)cls;
    }
}

/* Statistics report our many classes in size groups, which are as wide as memcached's classes: up
 * to 96 bytes, then a quarter more each. The last group is for large values. */
static void choose_groups(void) {
    unsigned group = 1;
    size_t top = 96;
    for (unsigned cls = 0; cls < slabs.class_count; cls++) {
        if (cls <= slabs.first_piece_class &&
            (slabs.chunk_size[cls] > top || cls == slabs.first_piece_class)) {
            group++;
            top = roundup(top + top / 4, 8);
        }
        slabs.group[cls] = (uint8_t)group;
    }
    CHECK(group < STAT_GROUPS);
    for (size_t half = 0; half < COUNT_OF(slabs.group_by_half_size); half++)
        slabs.group_by_half_size[half] = 2 * half > slabs.item_chunk_max
                                             ? (uint8_t)group
                                             : slabs.group[slabs_class_for(2 * half)];
}

static size_t choose_page_size(size_t limit) {
    size_t size = SLAB_PAGE_MAX;
    while (size > PAGE_MIN &&
           limit / size < (size > region_system_page() ? PAGES_WANTED : PAGES_NEEDED))
        size /= 2;
    return size;
}

bool slabs_init(size_t limit, unsigned threads) {
    if (!pool_init(limit, choose_page_size(limit)))
        return false;
    slabs.item_chunk_max = MIN(arena.page_size / 8, SLAB_ITEM_CHUNK_MAX);
    for (slabs.ref_shift = 1; (arena.capacity - 1) >> slabs.ref_shift >> SLAB_REF_BITS;)
        slabs.ref_shift++;
    choose_classes(limit / CACHED_SHARE / threads / SLAB_CLASSES_MAX);
    choose_groups();
    return true;
}

void slabs_destroy(void) {
    pool_destroy();
    all_caches = NULL;
    for (size_t i = 0; i < COUNT_OF(spare_classes); i++)
        spare_classes[i] = 0;
}

void slabs_add_cache(struct chunk_cache *cache) {
    cache->next = all_caches;
    all_caches = cache;
}
