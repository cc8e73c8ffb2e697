/* page_expiry.h: for each page, the earliest time at which an item on it expires. The crawler reads
 * only the pages whose time has come.
 *
 * Threads: any, with no lock. The time may be too early, which costs a needless reading. */
#pragma once

#include "items.h"

bool page_expiry_init(void);
void page_expiry_destroy(void);

/* Call this whenever a linked item gets an expiry or moves to another chunk. */
void page_expiry_note(const void *chunk, uint64_t expires);

/* NEVER if nothing on the page expires. */
uint64_t page_expiry_of(uint32_t page);

/* Forgets the page's time, before the crawler reads the page and notes it afresh. A note that races
 * with this can be lost. That item is then freed late, but it is never served. */
void page_expiry_clear(uint32_t page);
