#include "admin/latency.h"

#include <inttypes.h>
#include <pthread.h>

#include "admin/metric.h"
#include "base/clock.h"

#define NAME "command_duration_seconds"
#define METRIC METRIC_PREFIX NAME
#define HALF_WINDOW_MS 30000
#define LAST_BOUND (DURATION_BUCKETS - 2) /* the bucket after it has no bound */

const char *const command_kind_names[COMMAND_KINDS] = {
    [KIND_OTHER] = "other",   [KIND_GET] = "get",    [KIND_SET] = "set",
    [KIND_DELETE] = "delete", [KIND_ARITH] = "incr", [KIND_TOUCH] = "touch",
};

#define DECADE(us)                                                                                 \
    1000ULL * (us), 1250ULL * (us), 1600ULL * (us), 2000ULL * (us), 2500ULL * (us),                \
        3200ULL * (us), 4000ULL * (us), 5000ULL * (us), 6400ULL * (us), 8000ULL * (us)

static const uint64_t bounds_ns[] = {DECADE(1),     DECADE(10),     DECADE(100),     DECADE(1000),
                                     DECADE(10000), DECADE(100000), DECADE(1000000), 10000000000};

_Static_assert(COUNT_OF(bounds_ns) == LAST_BOUND + 1, "each bucket but the last has a bound");

void latency_count(struct stats *stats, enum command_kind kind, uint64_t ns, uint64_t weight) {
    unsigned bucket = 0; /* nearly every command belongs in the first few */
    while (bucket <= LAST_BOUND && ns > bounds_ns[bucket])
        bucket++;
    add_relaxed(&stats->durations[kind][bucket], weight);
    add_relaxed(&stats->durations[kind][DURATION_SUM], ns * weight);
}

/* Prometheus stores a series for each bound, so it gets only 1, 2.5 and 5 of each power of ten. */
static bool is_exported(unsigned bucket) {
    return bucket % 10 == 0 || bucket % 10 == 4 || bucket % 10 == 7;
}

static void render_kind(const char *name, const uint64_t *cells, struct buf *out) {
    uint64_t count = 0;
    for (unsigned bucket = 0; bucket <= LAST_BOUND; bucket++) {
        count += cells[bucket];
        if (is_exported(bucket))
            buf_printf(out, METRIC "_bucket{command=\"%s\",le=\"%g\"} %" PRIu64 "\n", name,
                       (double)bounds_ns[bucket] / 1e9, count);
    }
    count += cells[LAST_BOUND + 1];
    buf_printf(out, METRIC "_bucket{command=\"%s\",le=\"+Inf\"} %" PRIu64 "\n", name, count);
    buf_printf(out, METRIC "_sum{command=\"%s\"} %.9f\n", name, (double)cells[DURATION_SUM] / 1e9);
    buf_printf(out, METRIC "_count{command=\"%s\"} %" PRIu64 "\n", name, count);
}

void latency_render(const struct stat_totals *totals, struct buf *out) {
    metric_begin(out, NAME, "histogram", "Time that commands took in the server, waits included.");
    for (enum command_kind kind = 0; kind < COMMAND_KINDS; kind++)
        render_kind(command_kind_names[kind], totals->durations[kind], out);
}

/* The recent past */

/* The totals as they were at the last two turns of the window. What is recent is what has been
 * counted since the older one. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t older[COMMAND_KINDS][DURATION_CELLS], newer[COMMAND_KINDS][DURATION_CELLS];
static uint64_t next_turn_ms = CLOCK_START_MS + HALF_WINDOW_MS;

/* Under the lock. */
static void turn_window(void) {
    uint64_t now = clock_ms();
    if (now < next_turn_ms)
        return;
    struct stat_totals totals;
    stats_sum(&totals);
    bool missed_a_turn = now >= next_turn_ms + HALF_WINDOW_MS;
    memcpy(older, missed_a_turn ? totals.durations : newer, sizeof older);
    memcpy(newer, totals.durations, sizeof newer);
    next_turn_ms = now + HALF_WINDOW_MS;
}

void latency_upkeep(void) {
    pthread_mutex_lock(&lock);
    turn_window();
    pthread_mutex_unlock(&lock);
}

void latency_reset(void) {
    pthread_mutex_lock(&lock);
    memset(older, 0, sizeof older);
    memset(newer, 0, sizeof newer);
    pthread_mutex_unlock(&lock);
}

/* The bound of the bucket in which that many thousandths of the commands are reached. */
static uint64_t percentile_us(const uint64_t *buckets, uint64_t count, uint64_t thousandths) {
    uint64_t rank = howmany(count * thousandths, 1000);
    unsigned bucket = 0;
    for (uint64_t reached = buckets[0]; reached < rank && bucket < LAST_BOUND;)
        reached += buckets[++bucket];
    return count > 0 ? howmany(bounds_ns[bucket], 1000) : 0;
}

static struct latency_summary summarize(const uint64_t *buckets) {
    uint64_t count = 0;
    for (unsigned bucket = 0; bucket < DURATION_BUCKETS; bucket++)
        count += buckets[bucket];
    return (struct latency_summary){count, percentile_us(buckets, count, 500),
                                    percentile_us(buckets, count, 990),
                                    percentile_us(buckets, count, 999)};
}

void latency_recent(struct recent_latency *recent) {
    struct stat_totals totals;
    uint64_t on_keys[DURATION_BUCKETS] = {0};
    pthread_mutex_lock(&lock);
    turn_window();
    stats_sum(&totals);
    for (enum command_kind kind = 0; kind < COMMAND_KINDS; kind++) {
        uint64_t *buckets = totals.durations[kind];
        for (unsigned i = 0; i < DURATION_BUCKETS; i++) {
            buckets[i] -= MIN(older[kind][i], buckets[i]); /* a reset may be under way */
            on_keys[i] += kind == KIND_OTHER ? 0 : buckets[i];
        }
        recent->of_kind[kind] = summarize(buckets);
    }
    pthread_mutex_unlock(&lock);
    recent->on_keys = summarize(on_keys);
}
