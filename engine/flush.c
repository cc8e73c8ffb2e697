#include "engine/flush.h"

#include "base/clock.h"
#include "base/settings.h"
#include "engine/crawler.h"
#include "engine/events.h"
#include "engine/expiry.h"
#include "engine/sizing.h"

/* Held while a flush takes effect, so that no thread goes on past the deadline until it has. */
static pthread_mutex_t flush_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uint64_t pending_flush;

void flush_init(void) {
    pending_flush = NEVER;
}

static void announce_flush(struct cache_ctx *ctx, int64_t delay) {
    if (events_wanted(EVENT_FLUSH))
        events_note(ctx, NULL, (struct cache_event){.kind = EVENT_FLUSH, .delay = delay});
}

static void flush_now(struct cache_ctx *ctx) {
    stripes_flush();
    pending_flush = NEVER;
    crawler_note_flush(ctx->now);
    sizing_note_flush();
    announce_flush(ctx, 0);
}

bool cache_flush(struct cache_ctx *ctx, int64_t exptime) {
    uint64_t tick = expiry_from(ctx, exptime);
    stat_inc(&ctx->stats, cmd_flush);
    if (!settings.flush_enabled)
        return false;
    pthread_mutex_lock(&flush_lock);
    if (tick <= ctx->now) {
        flush_now(ctx);
    } else {
        pending_flush = tick;
        announce_flush(ctx, cache_ttl(ctx, tick));
    }
    pthread_mutex_unlock(&flush_lock);
    events_deliver(ctx);
    return true;
}

uint64_t flush_pending(void) {
    return pending_flush;
}

void flush_schedule(uint64_t tick) {
    pending_flush = tick;
}

uint64_t cache_begin(struct cache_ctx *ctx, struct cache_client *client) {
    ctx->now_ms = clock_ms();
    ctx->now = ctx->now_ms / TICK_MS;
    ctx->now_seconds = (uint32_t)(ctx->now_ms / 1000);
    ctx->client = client ? client : &ctx->no_client;
    if (unlikely(has_expired(pending_flush, ctx->now))) {
        pthread_mutex_lock(&flush_lock);
        if (has_expired(pending_flush, ctx->now))
            flush_now(ctx);
        pthread_mutex_unlock(&flush_lock);
        events_deliver(ctx);
    }
    return ctx->now_ms;
}
