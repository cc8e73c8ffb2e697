#include "admin/sizes.h"

#include "base/settings.h"
#include "cache.h"

#define FINE_STEP 32
#define FINE_BUCKETS (MB / FINE_STEP)
#define BUCKETS (FINE_BUCKETS + GB / MB + 2)

/* Untouched, and so not in memory, unless sizes are tracked. */
static _Atomic uint64_t counts[BUCKETS];

static void count_item(struct cache_ctx *ctx, const struct cache_event *event) {
    (void)ctx;
    size_t size = event->item->size;
    size_t bucket = size <= MB ? howmany(size, FINE_STEP) : FINE_BUCKETS + howmany(size, MB);
    atomic_fetch_add_explicit(&counts[bucket], event->kind == EVENT_LINK ? 1 : -(uint64_t)1,
                              memory_order_relaxed);
}

void sizes_start(void) {
    cache_observe(count_item, settings.track_sizes ? EVENT_LINK | EVENT_UNLINK : 0);
}

void sizes_list(void (*visit)(void *context, uint64_t size, uint64_t count), void *context) {
    for (size_t bucket = 0; bucket < BUCKETS; bucket++) {
        uint64_t count = load_relaxed(&counts[bucket]);
        /* An item's removal on one thread may be counted before its store on another. */
        if ((int64_t)count > 0)
            visit(context,
                  bucket <= FINE_BUCKETS ? bucket * FINE_STEP : (bucket - FINE_BUCKETS) * MB,
                  count);
    }
}
