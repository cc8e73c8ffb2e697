#include "engine/ladder.h"

#include "engine/compress/shrink.h"

bool ladder_make_room(struct cache_ctx *ctx) {
    return shrink_step(ctx);
}

/* For a victim that is compressed already, or cannot be. */
static void demote_below_compression(struct entry *victim) {
    entry_evict(victim);
}

void ladder_demote(struct entry *victim) {
    if (!shrink_begin(victim))
        demote_below_compression(victim);
}

void ladder_finish(struct cache_ctx *ctx) {
    shrink_finish(ctx, demote_below_compression);
}
