/* query.h: what a server reports about itself. */
#pragma once

#include "tools/mcctl/console.h"
#include "tools/mcctl/wire.h"

/* The lines of `stats` that mcctl uses. One that the server lacks reads as 0. */
/* clang-format off */
#define SERVER_STATS(X)                                                                            \
    X(pid) X(time) X(uptime) X(curr_items) X(total_items) X(cmd_flush) X(cmd_flush_prefix)         \
    X(delete_hits) X(delete_misses) X(log_worker_dropped) X(log_watcher_skipped)
/* clang-format on */

struct server_stats {
#define X(name) uint64_t name;
    SERVER_STATS(X)
#undef X
    bool is_quickslab;
    double read_at; /* by seconds_now() */
};

struct server_stats query_stats(struct wire *wire);

/* The Unix time on the server's clock by now, to within a second. */
uint64_t stats_server_time(const struct server_stats *stats);

/* The deletes and flushes that the server has been sent, whatever came of them. */
uint64_t stats_removals(const struct server_stats *stats);

/* Asks for `stats <report>`. Then stats_next() must be called until it returns false, which it
 * does at once if the server has no such report. `value` then has the refusal, and is otherwise
 * empty. */
void stats_request(struct wire *wire, const char *report);
bool stats_next(struct wire *wire, struct str *name, struct str *value);

struct str query_version(struct wire *wire);

/* The value of `name`, such as " key=", in a line of a reply; empty if it has none. */
struct str line_field(struct str line, struct str name);
