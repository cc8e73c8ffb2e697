/* crawler.h: frees dead items without waiting for a client to ask for them.
 *
 * Each page has a note of its earliest expiry, and a pass reads only the pages that are due. After
 * a flush, a pass goes through the table instead. Reading is paid for from an allowance that time
 * refills slowly and each freed item quickly: an idle server stays idle, and a crawl that pays goes
 * on at full speed.
 *
 * Threads: any; several may step at once. */
#pragma once

#include "engine/context.h"

enum crawl_urgency {
    CRAWL_AT_LEISURE, /* what has been dead for a second */
    CRAWL_FOR_ROOM,   /* all that is dead, within the allowance */
    CRAWL_AT_ANY_COST,
};

void crawler_init(void);

void crawler_note_flush(uint64_t now);

/* Clears about a page, or a stripe. False if there is nothing to do now. Call with no lock held. */
bool crawler_step(struct cache_ctx *ctx, enum crawl_urgency urgency);

bool crawler_running(void);
