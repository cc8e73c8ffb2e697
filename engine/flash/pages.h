/* pages.h: what is known of each page of the flash files.
 *
 * A page is FREE, then OPEN while items are appended to it, then FULL. Items are never changed in
 * place, so a page only loses live items, and reclaim frees it once it has none.
 *
 * Threads: any. Locks: it has one, under which no other is taken. */
#pragma once

#include "engine/flash/device.h"

#define NO_PAGE UINT32_MAX

enum page_state { PAGE_FREE, PAGE_OPEN, PAGE_FULL };

struct flash_page {
    /* Totals of the index entries that point into it. */
    _Atomic uint64_t live_bytes, live_items;
    /* Random, and new each time that it is opened. It seeds its items' checksums, so what an
     * earlier use left on the disk cannot pass for them. */
    _Atomic uint64_t salt;
    _Atomic uint64_t sequence;       /* rises with each page that is opened; 0 while it is free */
    _Atomic uint64_t dictionaries;   /* a bit for each compression dictionary that it holds */
    _Atomic uint64_t rests_until_ms; /* it is not opened before this; see pages_rest_from() */
    _Atomic uint32_t unusable;       /* bytes at its end that were too few for the next record */
    _Atomic uint32_t unwritten;      /* write buffers with bytes that are bound for it */
    _Atomic enum page_state state;
} __attribute__((aligned(CACHE_LINE)));

extern struct flash_page *flash_pages;

bool pages_init(void);
void pages_destroy(void);

static inline struct flash_page *page_at(uint64_t address) {
    return &flash_pages[device_page_of(address)];
}

/* Opens a free page, unless that would leave fewer than `spare`. Returns its number or NO_PAGE. */
uint32_t pages_take(uint32_t spare);

/* How many pages pages_take(0) could give. */
uint32_t pages_available(void);

uint64_t pages_live_items(void);

/* Whether the page is FULL, and all of it is on the disk and in the index. */
bool page_is_settled(const struct flash_page *page);

/* Makes a page FREE. It must be settled, and have no live items. */
void page_free(struct flash_page *page);

/* For when the disk has no room for a page. It and the later pages of its file, which are likely to
 * have none either, are not taken for a while. */
void pages_rest_from(uint32_t number);

/* Brings a page of the previous run back as FULL. */
void page_restore(struct flash_page *page, uint64_t salt, uint64_t sequence);
