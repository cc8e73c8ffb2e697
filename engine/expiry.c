#include "engine/expiry.h"

#include <inttypes.h>

#include "base/check.h"
#include "base/clock.h"
#include "base/log.h"

/* A tick before the clock's start. */
#define LONG_AGO 1

/* An `exptime` in this range was surely meant as a TTL. The one value left out, 31 days, is how
 * libmemcached asks whether a key exists. */
#define MISTAKEN_TTL_MAX (10L * 365 * 24 * 60 * 60)
#define EXISTENCE_PROBE (31L * 24 * 60 * 60)

static int64_t wall_offset_ms(void) {
    return clock_wall_us() / 1000 - (int64_t)clock_ms();
}

int64_t expiry_to_wall_ms(uint64_t expires) {
    return (int64_t)expires * TICK_MS + wall_offset_ms();
}

uint64_t expiry_from_wall_ms(int64_t wall_ms) {
    if (wall_ms <= clock_wall_us() / 1000)
        return LONG_AGO;
    /* Two milliseconds cover what reading the two clocks has rounded away. */
    return howmany((uint64_t)(wall_ms - wall_offset_ms() + 2), TICK_MS);
}

RARELY_RUN void expiry_log_mistake(struct cache_ctx *ctx) {
    static struct log_limit limit;
    if (log_allowed(&limit))
        log_line("a client gave the expiry %" PRId64 ", which is over 30 days and so is read as a "
                 "date in the 1970s: the item expired at once",
                 ctx->mistaken_ttl);
    ctx->mistaken_ttl = 0;
}

uint64_t expiry_from(struct cache_ctx *ctx, int64_t exptime) {
    if (exptime <= 0)
        return exptime == 0 ? NEVER : LONG_AGO;
    if (exptime <= CACHE_RELATIVE_MAX)
        return ctx->now + 1 + (uint64_t)exptime * TICKS_PER_SECOND;
    if (exptime <= MISTAKEN_TTL_MAX && exptime != EXISTENCE_PROBE) {
        stat_inc(&ctx->stats, ttl_in_1970);
        ctx->mistaken_ttl = exptime;
    }
    return expiry_from_wall_ms(exptime * 1000);
}

int64_t cache_ttl(const struct cache_ctx *ctx, uint64_t expires) {
    if (expires == NEVER)
        return -1;
    if (expires <= ctx->now)
        return 0;
    /* Less the tick that expiry_from() added. */
    return (int64_t)MAX(howmany(expires - ctx->now - 1, TICKS_PER_SECOND), 1);
}

int64_t cache_expiry_date(uint64_t expires) {
    return expires == NEVER ? 0 : expiry_to_wall_ms(expires) / 1000;
}
