#include "tools/mcctl/vitals.h"

#include <math.h>
#include <stdlib.h>

#include "base/encode.h"
#include "base/ranked.h"
#include "tools/mcctl/json.h"

/* clang-format off */
#define STATS(X)                                                                                   \
    X(cmd_get) X(cmd_set) X(cmd_touch) X(delete_hits) X(delete_misses) X(incr_hits) X(incr_misses) \
    X(decr_hits) X(decr_misses) X(get_hits) X(get_misses) X(evictions) X(curr_items)               \
    X(curr_connections) X(bytes) X(hash_bytes) X(memory_used) X(limit_maxbytes)                    \
    X(latency_p50_us) X(latency_p99_us) X(latency_p999_us) X(slow_commands)                        \
    X(compressed_items) X(compressed_bytes_saved) X(compress_seconds) X(decompress_seconds)        \
    X(train_seconds) X(extstore_objects_used) X(extstore_bytes_used) X(extstore_limit_maxbytes)    \
    X(get_extstore) X(extstore_bytes_written)
/* clang-format on */

/* Lines of `stats`; NAN for one that the server lacks. */
struct stats {
#define X(name) double name;
    STATS(X)
#undef X
};

static const struct stats unknown_stats = {
#define X(name) NAN,
    STATS(X)
#undef X
};

static const struct {
    const char *name;
    enum { SUM, WORST } combination;
} vital_info[] = {
#define VITAL(name, combination) {#name, combination},
    VITALS(VITAL)
#undef VITAL
};

static const char *const measure_names[] = {[BY_REQUESTS] = "requests", [BY_BYTES] = "bytes"};

struct watched_server {
    struct reading reading;
    struct stats stats;
    double read_at; /* 0 before the first reading, and after a failed one */
};

static struct stats read_stats(struct wire *wire) {
    struct stats stats = unknown_stats;
    stats_request(wire, "");
    for (struct str name, value; stats_next(wire, &name, &value);) {
#define X(field)                                                                                   \
    if (str_eq(name, STR(#field)))                                                                 \
        stats.field = strtod(printable(value), NULL);
        STATS(X)
#undef X
    }
    if (isnan(stats.curr_items))
        wire_fail(wire, "does not answer `stats`");
    return stats;
}

static double count_requests(const struct stats *stats) {
    return stats->cmd_get + stats->cmd_set + stats->cmd_touch + stats->delete_hits +
           stats->delete_misses + stats->incr_hits + stats->incr_misses + stats->decr_hits +
           stats->decr_misses;
}

static double compression_seconds(const struct stats *stats) {
    return stats->compress_seconds + stats->decompress_seconds + stats->train_seconds;
}

/* A counter goes back after `stats reset` or a restart. */
static double rate(double before, double after, double seconds) {
    return after < before ? 0 : (after - before) / seconds;
}

static void set_hit_ratio(struct vitals *vitals) {
    double hits = vitals->of[VITAL_hits_per_second];
    double lookups = hits + vitals->of[VITAL_misses_per_second];
    vitals->of[VITAL_hit_ratio] = lookups > 0 ? hits / lookups : NAN;
}

static struct vitals work_out(const struct stats *then, const struct stats *now, double seconds) {
#define RATE(counter) rate(then->counter, now->counter, seconds)
    struct vitals vitals = {{
        [VITAL_requests_per_second] = rate(count_requests(then), count_requests(now), seconds),
        [VITAL_hits_per_second] = RATE(get_hits),
        [VITAL_misses_per_second] = RATE(get_misses),
        [VITAL_evictions_per_second] = RATE(evictions),
        [VITAL_items] = now->curr_items,
        [VITAL_connections] = now->curr_connections,
        /* The original memcached has no memory_used, and its index does not count against -m. */
        [VITAL_memory_bytes] = isnan(now->memory_used) ? now->bytes : now->memory_used,
        [VITAL_memory_limit_bytes] = now->limit_maxbytes,
        [VITAL_index_bytes] = now->hash_bytes,
        [VITAL_latency_p50_us] = now->latency_p50_us,
        [VITAL_latency_p99_us] = now->latency_p99_us,
        [VITAL_latency_p999_us] = now->latency_p999_us,
        [VITAL_slow_commands_per_second] = RATE(slow_commands),
        [VITAL_compressed_items] = now->compressed_items,
        [VITAL_compressed_bytes_saved] = now->compressed_bytes_saved,
        [VITAL_compression_seconds] = compression_seconds(now),
        [VITAL_compression_cores] =
            rate(compression_seconds(then), compression_seconds(now), seconds),
        [VITAL_flash_items] = now->extstore_objects_used,
        [VITAL_flash_bytes] = now->extstore_bytes_used,
        [VITAL_flash_limit_bytes] = now->extstore_limit_maxbytes,
        [VITAL_flash_reads_per_second] = RATE(get_extstore),
        [VITAL_flash_written_bytes_per_second] = RATE(extstore_bytes_written),
    }};
#undef RATE
    set_hit_ratio(&vitals);
    return vitals;
}

static int compare_rates(const void *left, const void *right) {
    const struct hot_key *a = left;
    const struct hot_key *b = right;
    return (a->rate < b->rate) - (a->rate > b->rate);
}

static void rank(struct ranking *ranking, const struct hot_key *hot) {
    insert_ranked(ranking->keys, &ranking->count, HOT_KEYS, hot, sizeof(*hot), compare_rates);
}

/* A server without the report answers with an error, and so has no hot keys. */
static void read_hot_keys(struct wire *wire, struct ranking rankings[]) {
    stats_request(wire, "hotkeys");
    for (struct str name, value; stats_next(wire, &name, &value);) {
        struct hot_key hot;
        ssize_t length = percent_decode(str_token(&value), hot.key, sizeof(hot.key));
        hot.key_len = (size_t)length;
        hot.rate = strtod(printable(value), NULL);
        struct str measure_name = str_cut(&name, ':');
        for (int measure = 0; measure < MEASURES && length > 0; measure++)
            if (str_eq(measure_name, str_of(measure_names[measure])))
                rank(&rankings[measure], &hot);
    }
}

static void read_server(struct wire *wire, void *result) {
    struct watched_server *server = result;
    struct stats now = read_stats(wire);
    double read_at = seconds_now();
    server->reading =
        (struct reading){.vitals = work_out(server->read_at > 0 ? &server->stats : &unknown_stats,
                                            &now, read_at - server->read_at)};
    server->stats = now;
    server->read_at = read_at;
    read_hot_keys(wire, server->reading.rankings);
}

static void add_reading(struct reading *sum, const struct reading *more) {
    for (int vital = 0; vital < VITAL_COUNT; vital++) {
        double *total = &sum->vitals.of[vital];
        double value = more->vitals.of[vital];
        bool can_add = vital_info[vital].combination == SUM && !isnan(*total) && !isnan(value);
        *total = can_add ? *total + value : fmax(*total, value); /* fmax() passes over a NAN */
    }
    for (int measure = 0; measure < MEASURES; measure++)
        for (size_t i = 0; i < more->rankings[measure].count; i++)
            rank(&sum->rankings[measure], &more->rankings[measure].keys[i]);
}

struct pool vitals_new_pool(const struct server_list *servers) {
    return pool_new(servers, sizeof(struct watched_server));
}

struct reading vitals_read(struct pool *pool) {
    pool_reconnect(pool);
    pool_ask(pool, read_server);
    struct reading sum = {.vitals = work_out(&unknown_stats, &unknown_stats, 1)};
    for (struct member *member = pool->members; member < pool->end; member++) {
        struct watched_server *server = member->result;
        if (wire_failed(&member->wire))
            server->read_at = 0;
        else
            add_reading(&sum, &server->reading);
    }
    set_hit_ratio(&sum.vitals);
    return sum;
}

void vitals_write_json(const void *result) {
    const struct reading *reading = result;
    for (int vital = 0; vital < VITAL_COUNT; vital++)
        json_number(vital_info[vital].name, reading->vitals.of[vital]);
    json_open_object("hot_keys");
    for (int measure = 0; measure < MEASURES; measure++) {
        const struct ranking *ranking = &reading->rankings[measure];
        json_open_array(measure_names[measure]);
        for (const struct hot_key *hot = ranking->keys; hot < ranking->keys + ranking->count;
             hot++) {
            json_open_object(NULL);
            json_key("key", (struct str){hot->key, hot->key_len});
            json_number("per_second", hot->rate);
            json_close();
        }
        json_close();
    }
    json_close();
}
