#include "engine/ladder.h"

#include "engine/compress/shrink.h"
#include "engine/flash/demote.h"

bool ladder_make_room(struct cache_ctx *ctx) {
    return shrink_step(ctx);
}

bool ladder_may_evict(const struct cache_ctx *ctx) {
    return settings.evictions || ctx->evicts_under_any_setting;
}

OUT_OF_LINE static bool flash_or_evict(struct entry *victim) {
    struct cache_ctx *ctx = victim->ctx;
    if (entry_reclaim(victim, false))
        return true;
    enum demotion demotion = flash_demote(victim);
    if (demotion != DEMOTION_REFUSED)
        return demotion == DEMOTION_DONE;
    if (!ladder_may_evict(ctx)) {
        flash_note_kept(ctx);
        return false;
    }
    if (flash_spares(ctx))
        return false;
    entry_evict(victim);
    return true;
}

/* For a victim that is compressed already, or cannot be. */
static bool demote_below_compression(struct entry *victim) {
    if (unlikely(victim->ctx->flash))
        return flash_or_evict(victim);
    entry_evict(victim);
    return true;
}

bool ladder_demote(struct entry *victim) {
    return shrink_begin(victim) || demote_below_compression(victim);
}

static void demote_unshrunk(struct entry *victim) {
    demote_below_compression(victim);
}

void ladder_finish(struct cache_ctx *ctx) {
    shrink_finish(ctx, demote_unshrunk);
    if (unlikely(ctx->flash))
        flash_finish_demotion(ctx);
}
