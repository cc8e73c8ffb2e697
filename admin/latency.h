/* latency.h: how long commands take, as a histogram for each kind of command.
 *
 * Each thread counts in its own `struct stats`. The buckets' bounds run from a microsecond to ten
 * seconds, ten to each power of ten. admin/timing.h decides which commands are timed.
 * Threads: any. */
#pragma once

#include "base/buf.h"
#include "base/stats.h"

extern const char *const command_kind_names[COMMAND_KINDS];

/* Counts a command that stands for `weight` of its kind. */
void latency_count(struct stats *stats, enum command_kind kind, uint64_t ns, uint64_t weight);

/* Appends the histograms as Prometheus reads them. */
void latency_render(const struct stat_totals *totals, struct buf *out);

/* Percentiles are rounded up to whole microseconds, and are 0 if there was no command. */
struct latency_summary {
    uint64_t count, p50_us, p99_us, p999_us;
};

/* The commands of the last 30 to 60 seconds. */
struct recent_latency {
    struct latency_summary of_kind[COMMAND_KINDS];
    struct latency_summary on_keys; /* all kinds but KIND_OTHER together */
};

void latency_recent(struct recent_latency *recent);

/* Moves the start of "recent" on when that is due. Call it every few seconds. */
void latency_upkeep(void);

/* After stats_reset(). */
void latency_reset(void);
