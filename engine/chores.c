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

/* If another thread had the policy's lock, the next try waits until more has been counted. */
static bool report_is_near(const struct cache_ctx *ctx) {
    const struct policy_tally *tally = &ctx->tally;
    return tally->used > tally->report_at - tally->report_at / REPORT_LEAD_SHARE &&
           tally->used != ctx->unreported;
}

static void report(struct cache_ctx *ctx) {
    if (policy_report(&ctx->tally))
        sizing_survey();
    ctx->unreported = ctx->tally.used;
}

static bool resize_is_near(const struct cache_ctx *ctx) {
    return ctx->until_resize < RESIZE_LEAD;
}

bool cache_has_chores(const struct cache_ctx *ctx) {
    return unlikely(evict_is_due(ctx) || !backlog_is_empty(ctx) || resize_is_near(ctx) ||
                    report_is_near(ctx));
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
    else
        report(ctx);
    ctx->doing_chores = false;
    events_deliver(ctx);
}

void cache_set_overloaded(struct cache_ctx *ctx, bool overloaded) {
    struct overload *overload = &ctx->compress.overload;
    *overload = (struct overload){overloaded, overloaded ? overload->leeway : 0};
}
