/* slabs.h: the chunks that items are made of. A page is cut into the equal chunks of one class.
 * When it empties it returns to the pool (engine/page_pool.h), from which any class can take it.
 *
 * Threads: any, each with a chunk_cache of its own.
 * Locks:   a class, then the pool. None is held on return. */
#pragma once

#include "base/check.h"
#include "engine/page_pool.h"

#define SLAB_CLASSES_MAX 128
#define SLAB_ITEM_CHUNK_MAX (4 * KB)
#define SLAB_REF_BITS 36
#define CHUNK_CACHE_DEPTH 32

/* Fixed by slabs_init(). */
struct slab_geometry {
    unsigned ref_shift;
    size_t item_chunk_max; /* the largest chunk that holds an item */
    unsigned class_count;
    /* The classes from this one on hold pieces of large values. Each has chunks twice as large as
     * the one before, up to a whole page. */
    unsigned first_piece_class;
    uint32_t chunk_size[SLAB_CLASSES_MAX];
    uint8_t group[SLAB_CLASSES_MAX]; /* the size group in which a class is reported */
    uint8_t class_by_half_size[SLAB_ITEM_CHUNK_MAX / 2 + 1];
    uint8_t group_by_half_size[SLAB_ITEM_CHUNK_MAX / 2 + 2]; /* the last is for all larger items */
};

extern struct slab_geometry slabs;

/* One thread's free chunks, so that most allocations take no lock: a stack for each class. Only the
 * owner pushes a chunk or changes a count, but a thread that is emptying a page may steal chunks.
 * So everyone takes a chunk by atomically exchanging its pointer for NULL, and a stack may have
 * holes. */
struct chunk_cache {
    struct chunk_cache *next;
    /* Only the owner uses these two; see slabs_has_shortages(). */
    uint64_t shortages[SLAB_CLASSES_MAX / 64];
    bool needs_page;
    _Atomic uint8_t counts[SLAB_CLASSES_MAX];
    void *_Atomic chunks[SLAB_CLASSES_MAX][CHUNK_CACHE_DEPTH];
};

/* A page as it was at some moment. */
struct page_view {
    char *start;
    unsigned cls;
    uint32_t chunk_count; /* 0 if it belongs to no class */
};

struct class_usage {
    uint64_t pages, chunks, free_chunks;
};

/* A class takes no memory until it is used. `threads` is how many caches there will be. */
bool slabs_init(size_t limit, unsigned threads);
void slabs_destroy(void);

/* For a zeroed cache, before other threads run. */
void slabs_add_cache(struct chunk_cache *cache);

/* The smallest class that holds `size` bytes, which is at most item_chunk_max. */
ALWAYS_INLINE unsigned slabs_class_for(size_t size) {
    return slabs.class_by_half_size[(size + 1) / 2];
}

/* A chunk's address in SLAB_REF_BITS bits, and back. */
ALWAYS_INLINE uint64_t slabs_ref(const void *chunk) {
    return (uint64_t)((const char *)chunk - arena.start) >> slabs.ref_shift;
}

ALWAYS_INLINE void *slabs_chunk(uint64_t ref) {
    return arena.start + (ref << slabs.ref_shift);
}

/* Returns NULL when there is no free chunk and no page to be had; it never evicts.
 * The first eight bytes of a free or fresh chunk are zero. */
void *slabs_alloc(struct chunk_cache *cache, unsigned cls);
void slabs_free(struct chunk_cache *cache, unsigned cls, void *chunk);

/* A thread notes two kinds of shortage, so that it can make room before it has to: it has taken a
 * class's last chunk, with at most one page left in the pool; or it has taken that last page.
 * Reviewing drops the shortages that are over, and returns whether any is left. */
ALWAYS_INLINE bool slabs_has_shortages(const struct chunk_cache *cache) {
    _Static_assert(COUNT_OF(cache->shortages) == 2, "both words are looked at");
    return cache->shortages[0] | cache->shortages[1] | cache->needs_page;
}

bool slabs_review_shortages(struct chunk_cache *cache);
void slabs_forget_shortages(struct chunk_cache *cache);

/* Takes back the free chunks that threads hold, so that pages can empty. */
void slabs_recall_all(void);

/* Emptying a page. slabs_drain_begin() finds a class whose free chunks add up to a page and a half,
 * or to one page if `desperate`, and withdraws one of its pages. The caller moves what lives there
 * to new chunks and hands the old ones to slabs_drain_chunk(). slabs_drain_end() returns whether
 * the page went to the pool. */
bool slabs_drain_begin(bool desperate, struct page_view *page);
void slabs_drain_chunk(const struct page_view *page, void *chunk);
bool slabs_drain_end(const struct page_view *page);
/* Whether there seems to be such a class; takes no lock. */
bool slabs_have_spare(void);

/* Reports. */
struct page_view slabs_view(uint32_t page);
struct class_usage slabs_usage(unsigned index);
