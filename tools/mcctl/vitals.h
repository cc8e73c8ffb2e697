/* vitals.h: the figures that top shows, worked out from two readings of a server's stats.
 * A figure that a server does not give, such as latency on the original memcached, is NAN. */
#pragma once

#include "tools/mcctl/pool.h"

/* VITAL(name, how a pool's figure comes from its servers'). The name is also that in JSON. */
/* clang-format off */
#define VITALS(VITAL)                                                                              \
    VITAL(requests_per_second, SUM) VITAL(hits_per_second, SUM) VITAL(misses_per_second, SUM)      \
    VITAL(evictions_per_second, SUM) VITAL(items, SUM) VITAL(connections, SUM)                     \
    VITAL(memory_bytes, SUM) VITAL(memory_limit_bytes, SUM) VITAL(index_bytes, SUM)                \
    VITAL(latency_p50_us, WORST) VITAL(latency_p99_us, WORST) VITAL(latency_p999_us, WORST)        \
    VITAL(slow_commands_per_second, SUM)                                                           \
    VITAL(compressed_items, SUM) VITAL(compressed_bytes_saved, SUM)                                \
    VITAL(compression_seconds, SUM) VITAL(compression_cores, SUM)                                  \
    VITAL(flash_items, SUM) VITAL(flash_bytes, SUM) VITAL(flash_limit_bytes, SUM)                  \
    VITAL(flash_reads_per_second, SUM) VITAL(flash_written_bytes_per_second, SUM)                  \
    VITAL(hit_ratio, SUM) /* worked out again for the pool */
/* clang-format on */

enum vital {
#define VITAL(name, combination) VITAL_##name,
    VITALS(VITAL)
#undef VITAL
        VITAL_COUNT
};

struct vitals {
    double of[VITAL_COUNT];
};

#define HOT_KEYS 20

enum measure { BY_REQUESTS, BY_BYTES, MEASURES };

/* The busiest keys by one measure, busiest first. */
struct ranking {
    struct hot_key {
        char key[MAX_KEY];
        size_t key_len;
        double rate;
    } keys[HOT_KEYS];
    size_t count;
};

/* Of a server or of the pool. */
struct reading {
    struct vitals vitals;
    struct ranking rankings[MEASURES];
};

/* A pool whose members' results start with a struct reading. */
struct pool vitals_new_pool(const struct server_list *servers);

/* Reads every server, and returns the pool's reading, without the servers that are down. Rates are
 * over the time since the last call, and NAN at first. */
struct reading vitals_read(struct pool *pool);

/* Adds a member's result, or any struct reading, to the open JSON object. */
void vitals_write_json(const void *result);
