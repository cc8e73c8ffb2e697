/* What a worker does between requests. Its operations would otherwise do all of this on their way,
 * while a client waits. */
#include "engine/compress/backlog.h"
#include "engine/events.h"
#include "engine/evict.h"
#include "engine/resize.h"
#include "engine/sizing.h"

/* The report to the policy and the turn at resizing are brought forward a little, so that
 * operation_close() finds them done: by this share of the bytes, and by this many new keys. */
#define REPORT_LEAD_SHARE 4
#define RESIZE_LEAD 8

static bool report_is_near(const struct policy_tally *tally) {
    return tally->used > tally->report_at - tally->report_at / REPORT_LEAD_SHARE;
}

static bool resize_is_near(const struct cache_ctx *ctx) {
    return ctx->until_resize < RESIZE_LEAD;
}

bool cache_has_chores(const struct cache_ctx *ctx) {
    return unlikely(evict_is_due(ctx) || !backlog_is_empty(ctx) || resize_is_near(ctx) ||
                    report_is_near(&ctx->tally));
}

void cache_do_chore(struct cache_ctx *ctx) {
    cache_begin(ctx, NULL);
    ctx->doing_chores = true;
    if (evict_is_due(ctx))
        evict_step_ahead(ctx);
    else if (!backlog_is_empty(ctx))
        backlog_step(ctx);
    else if (resize_is_near(ctx))
        resize_keep_up(ctx);
    else if (policy_report(&ctx->tally))
        sizing_survey();
    ctx->doing_chores = false;
    events_deliver(ctx);
}

/* Under -M a store fails unless compressing makes room for it, and a flash tier would have to write
 * and read more. */
void cache_set_overloaded(struct cache_ctx *ctx, bool overloaded) {
    ctx->compress.overloaded = overloaded && settings.evictions && !ctx->flash;
}
