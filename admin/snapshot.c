#include "admin/snapshot.h"

#include <inttypes.h>
#include <limits.h>
#include <sys/resource.h>
#include <unistd.h>

#include "admin/dump.h"
#include "admin/latency.h"
#include "base/clock.h"
#include "proto.h"

#define US_PER_SECOND 1000000

static uint64_t microseconds(struct timeval time) {
    return (uint64_t)time.tv_sec * US_PER_SECOND + (uint64_t)time.tv_usec;
}

static void compute_process(struct snapshot *snapshot) {
    uint64_t *values = snapshot->computed[0];
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    snapshot->texts[COMPUTED_version] = PROTOCOL_LEVEL;
    snapshot->texts[COMPUTED_quickslab_version] = PACKAGE_VERSION;
    snapshot->texts[COMPUTED_libevent] = daemon_services.event_library_version;
    values[COMPUTED_up] = 1;
    values[COMPUTED_pid] = (uint64_t)getpid();
    /* Tools divide by this, and by a group's chunks below, since memcached never shows 0. */
    values[COMPUTED_uptime] = MAX((clock_ms() - CLOCK_START_MS) / 1000, 1);
    values[COMPUTED_time] = (uint64_t)(clock_wall_us() / US_PER_SECOND);
    values[COMPUTED_pointer_size] = sizeof(void *) * CHAR_BIT;
    values[COMPUTED_rusage_user] = microseconds(usage.ru_utime);
    values[COMPUTED_rusage_system] = microseconds(usage.ru_stime);
    values[COMPUTED_threads] = (uint64_t)settings.num_threads;
    values[COMPUTED_client_flags_size] = sizeof((struct cache_item){0}.flags);
    values[COMPUTED_max_connections] = (uint64_t)settings.maxconns;
    values[COMPUTED_connection_structures] = snapshot->totals.counters[COUNTER_curr_connections];
    values[COMPUTED_accepting_conns] = daemon_services.is_accepting();
    values[COMPUTED_buffer_bytes] = daemon_services.buffer_bytes();
}

static void compute_commands(struct snapshot *snapshot) {
    uint64_t *values = snapshot->computed[0];
    const uint64_t *counters = snapshot->totals.counters;
    const uint64_t *sums = snapshot->totals.groups[0];
    values[COMPUTED_cmd_get] = sums[GROUP_COUNTER_get_hits] + counters[COUNTER_get_misses];
    uint64_t explained =
        counters[COUNTER_get_misses_evicted] + counters[COUNTER_get_misses_expired];
    values[COMPUTED_get_misses_other] =
        counters[COUNTER_get_misses] - MIN(explained, counters[COUNTER_get_misses]);
    values[COMPUTED_cmd_touch] = sums[GROUP_COUNTER_touch_hits] + counters[COUNTER_touch_misses];
    for (unsigned group = 1; group < STAT_GROUPS; group++) {
        const uint64_t *own = snapshot->totals.groups[group];
        uint64_t swaps = own[GROUP_COUNTER_cas_hits] + own[GROUP_COUNTER_cas_badval];
        snapshot->computed[group][COMPUTED_group_sets] =
            own[GROUP_COUNTER_cmd_set] - MIN(swaps, own[GROUP_COUNTER_cmd_set]);
    }
}

static void compute_latency(struct snapshot *snapshot) {
    uint64_t *values = snapshot->computed[0];
    struct recent_latency recent;
    latency_recent(&recent);
    values[COMPUTED_latency_p50_us] = recent.on_keys.p50_us;
    values[COMPUTED_latency_p99_us] = recent.on_keys.p99_us;
    values[COMPUTED_latency_p999_us] = recent.on_keys.p999_us;
}

static void compute_memory(struct snapshot *snapshot) {
    uint64_t *values = snapshot->computed[0];
    struct cache_usage usage;
    cache_usage(&usage);
    values[COMPUTED_limit_maxbytes] = (uint64_t)settings.maxbytes;
    values[COMPUTED_lru_crawler_enabled] = (uint64_t)settings.lru_crawler;
    values[COMPUTED_lru_crawler_running] = usage.crawling || dump_is_running();
    values[COMPUTED_memory_used] = usage.used_bytes;
    values[COMPUTED_hash_bytes] = usage.table_bytes;
    values[COMPUTED_hash_is_expanding] = usage.table_resizing;
    values[COMPUTED_slab_global_page_pool] = usage.pooled_pages;
    values[COMPUTED_total_malloced] = usage.resident_bytes;
    for (unsigned group = 1; group < STAT_GROUPS; group++) {
        uint64_t *own = snapshot->computed[group];
        uint64_t pages = usage.groups[group].pages;
        uint64_t used = usage.groups[group].chunks -
                        MIN(usage.groups[group].free_chunks, usage.groups[group].chunks);
        uint64_t chunks = MAX(usage.groups[group].chunks, 1);
        own[COMPUTED_chunk_size] = usage.groups[group].chunk_size;
        own[COMPUTED_chunks_per_page] = chunks / MAX(pages, 1);
        own[COMPUTED_evicted_time] = usage.groups[group].evicted_idle;
        own[COMPUTED_total_pages] = pages;
        own[COMPUTED_total_chunks] = chunks;
        own[COMPUTED_free_chunks] = chunks - used;
        own[COMPUTED_used_chunks] = used;
        values[COMPUTED_active_slabs] +=
            pages || snapshot->totals.groups[group][GROUP_COUNTER_curr_items];
    }
}

static void compute_flash(struct snapshot *snapshot) {
    uint64_t *values = snapshot->computed[0];
    struct cache_flash_usage usage = cache_flash_usage();
    snapshot->totals.groups[0][GROUP_COUNTER_curr_items] += usage.items;
    values[COMPUTED_extstore_limit_maxbytes] = usage.pages * usage.page_size;
    values[COMPUTED_extstore_objects_used] = usage.items;
    values[COMPUTED_extstore_bytes_used] = usage.bytes;
    values[COMPUTED_extstore_bytes_fragmented] = usage.fragmented_bytes;
    values[COMPUTED_extstore_pages_free] = usage.free_pages;
    values[COMPUTED_extstore_pages_used] = usage.pages - usage.free_pages;
    values[COMPUTED_extstore_page_allocs] = usage.page_allocs;
    values[COMPUTED_extstore_index_bytes] = usage.index_bytes;
    values[COMPUTED_extstore_memory_pressure] = usage.index_percent;
    values[COMPUTED_extstore_io_queue] = usage.queued;
    values[COMPUTED_extstore_io_errors] = usage.io_errors;
}

void snapshot_take(struct snapshot *snapshot) {
    memset(snapshot, 0, sizeof *snapshot);
    stats_sum(&snapshot->totals);
    compute_process(snapshot);
    compute_commands(snapshot);
    compute_latency(snapshot);
    compute_memory(snapshot);
    compute_flash(snapshot);
}

/* A group that has lost its pages keeps its counts, so that the groups add up to the totals. */
bool snapshot_has_group(const struct snapshot *snapshot, unsigned group) {
    static const uint64_t none[GROUP_COUNTERS];
    return snapshot->computed[group][COMPUTED_total_pages] > 0 ||
           memcmp(snapshot->totals.groups[group], none, sizeof none) != 0;
}

static uint64_t number_of(const struct snapshot *snapshot, const struct stat_info *info,
                          unsigned group) {
    if (info->computed)
        return snapshot->computed[group][info->index];
    return info->grouped ? snapshot->totals.groups[group][info->index]
                         : snapshot->totals.counters[info->index];
}

void snapshot_show(const struct snapshot *snapshot, const struct stat_info *info, unsigned group,
                   struct buf *out) {
    uint64_t number = number_of(snapshot, info, group);
    if (info->form == STAT_NANOSECONDS)
        number /= 1000;
    if (info->form == STAT_TEXT)
        buf_put(out, str_of(snapshot->texts[info->index]));
    else if (info->form != STAT_NUMBER)
        buf_printf(out, "%" PRIu64 ".%06" PRIu64, number / US_PER_SECOND, number % US_PER_SECOND);
    else
        buf_put_u64(out, number);
}
