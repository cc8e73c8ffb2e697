/* crawler.h: frees expired and flushed items without waiting for a client to ask for them.
 *
 * Each page has a note of its earliest expiry (engine/page_expiry.h), and a pass reads only the
 * pages that are due. After a flush, a pass goes through the table instead.
 *
 * An allowance limits the work. Reading a page spends it, time refills it slowly, and each item
 * that is freed refills it quickly. So a crawl that finds little soon rests, and one that finds
 * much goes on at full speed.
 *
 * Threads: any; several may step at once. */
#pragma once

#include "engine/context.h"

enum crawl_urgency {
    CRAWL_AT_LEISURE, /* in the background: frees what has been dead for a second */
    CRAWL_FOR_ROOM,   /* a store needs room: frees all that is dead, within the allowance */
    CRAWL_AT_ANY_COST,
};

void crawler_init(void);

void crawler_note_flush(uint64_t now);

/* Clears about a page, or a stripe. False if there is nothing to do now. Call with no lock held. */
bool crawler_step(struct cache_ctx *ctx, enum crawl_urgency urgency);

bool crawler_running(void);
