/* stats.h: the counters of stats.def. Each thread writes its own copy, and a report adds
 * them up. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/util.h"

/* Items are reported in size groups, numbered from 1. Tools know no number above 63. */
#define STAT_GROUPS 32

enum counter {
#define COUNTER(name, ...) COUNTER_##name,
#define GROUP_COUNTER(name, ...)
#define COMPUTED(name, ...)
#define GROUP_COMPUTED(name, ...)
#include "base/stats.def"
    COUNTERS
};

enum group_counter {
#define COUNTER(name, ...)
#define GROUP_COUNTER(name, ...) GROUP_COUNTER_##name,
#define COMPUTED(name, ...)
#define GROUP_COMPUTED(name, ...)
#include "base/stats.def"
    GROUP_COUNTERS
};

enum computed {
#define COUNTER(name, ...)
#define GROUP_COUNTER(name, ...)
#define COMPUTED(name, ...) COMPUTED_##name,
#define GROUP_COMPUTED(name, ...) COMPUTED_##name,
#include "base/stats.def"
    COMPUTED_STATS
};

/* The kinds of command that have a histogram of durations each; see admin/latency.h. */
enum command_kind {
    KIND_OTHER,
    KIND_GET,
    KIND_SET,
    KIND_DELETE,
    KIND_ARITH,
    KIND_TOUCH,
    COMMAND_KINDS
};

/* A histogram is its buckets, followed by the sum of its durations in nanoseconds. */
enum { DURATION_BUCKETS = 72, DURATION_SUM = DURATION_BUCKETS, DURATION_CELLS };

struct stats {
    _Atomic uint64_t counters[COUNTERS];
    _Atomic uint64_t groups[STAT_GROUPS][GROUP_COUNTERS];
    _Atomic uint64_t durations[COMMAND_KINDS][DURATION_CELLS];
    struct stats *next;
};

/* Only the thread that owns `stats` may count in it. */
#define stat_add(stats, name, amount) add_relaxed(&(stats)->counters[COUNTER_##name], amount)
#define stat_inc(stats, name) stat_add(stats, name, 1)
#define group_add(stats, group, name, amount)                                                      \
    add_relaxed(&(stats)->groups[group][GROUP_COUNTER_##name], amount)
#define group_inc(stats, group, name) group_add(stats, group, name, 1)

/* Sums over all threads since the last reset. Group 0 holds the sum of the groups. */
struct stat_totals {
    uint64_t counters[COUNTERS];
    uint64_t groups[STAT_GROUPS][GROUP_COUNTERS];
    uint64_t durations[COMMAND_KINDS][DURATION_CELLS];
};

/* The reports that list statistics: plain `stats`, `stats items` and so on. */
enum stat_page { PAGE_GENERAL, PAGE_ITEMS, PAGE_SLABS, PAGE_SETTINGS, PAGE_NONE };

/* Times are counted in these units, and shown as seconds. */
enum stat_form { STAT_NUMBER, STAT_MICROSECONDS, STAT_NANOSECONDS, STAT_TEXT };

#define METRIC_PREFIX "memcached_"

struct stat_info {
    const char *name;
    const char *help;
    unsigned index; /* an enum computed, group_counter or counter, as the next two say */
    bool computed, grouped;
    bool level; /* a counter that goes down as well as up, and is never reset */
    bool flash; /* reported only with a flash tier */
    enum stat_form form;
    enum stat_page page;       /* where its total is listed */
    enum stat_page group_page; /* if grouped, where each group's is */
    const char *group_name;    /* its name there, if that is another */
    /* Prometheus's names for the total and for each group's, after METRIC_PREFIX; or NULL. One that
     * ends in _total is a counter, and any other a gauge. */
    const char *metric, *group_metric;
    const char *labels, *metric_help; /* for a metric that several rows share */
};

extern const struct stat_info stat_infos[COUNTERS + GROUP_COUNTERS + COMPUTED_STATS];

#define FOR_EACH_STAT(info)                                                                        \
    for (const struct stat_info *(info) = stat_infos; (info) < stat_infos + COUNT_OF(stat_infos);  \
         (info)++)

/* A thread's zeroed counters join the totals until stats_forget_all(). */
void stats_register(struct stats *stats);
void stats_forget_all(void);

void stats_sum(struct stat_totals *totals);
void stats_reset(void);

/* One level over all groups, for a fraction of the cost of stats_sum(). */
uint64_t stats_level(enum group_counter level);
/* One counter, whatever stats_reset() has done. */
uint64_t stats_since_start(enum counter counter);
