#include "engine/context.h"

struct contexts contexts;

struct cache_ctx *cache_context(unsigned thread) {
    return &contexts.all[thread];
}

uint64_t cache_now_ms(const struct cache_ctx *ctx) {
    return ctx->now_ms;
}

struct stats *cache_stats(struct cache_ctx *ctx) {
    return &ctx->stats;
}

void cache_set_upkeep_waker(struct waker *waker) {
    contexts.upkeep_waker = waker;
}
