#include "engine/ladder.h"

void ladder_demote(struct entry *victim) {
    entry_evict(victim);
}

void ladder_finish(struct cache_ctx *ctx) {
    (void)ctx;
}
