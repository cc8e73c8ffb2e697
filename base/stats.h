/* stats.h: the counters of stats.def. Each thread writes its own copy, and a report adds them up.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/util.h"

/* Items are reported in size groups, numbered from 1. Tools know no number above 63. */
#define STAT_GROUPS 32

enum counter {
#define COUNTER(name, ...) COUNTER_##name,
#define GROUP_COUNTER(name, ...)
#include "base/stats.def"
#undef COUNTER
#undef GROUP_COUNTER
    COUNTERS
};

enum group_counter {
#define COUNTER(name, ...)
#define GROUP_COUNTER(name, ...) GROUP_COUNTER_##name,
#include "base/stats.def"
#undef COUNTER
#undef GROUP_COUNTER
    GROUP_COUNTERS
};

struct stats {
    _Atomic uint64_t counters[COUNTERS];
    _Atomic uint64_t groups[STAT_GROUPS][GROUP_COUNTERS];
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
};

struct stat_info {
    const char *name;
    const char *help;
    bool grouped;
    unsigned index; /* an enum counter or, if grouped, an enum group_counter */
    bool level;
};

extern const struct stat_info stat_infos[COUNTERS + GROUP_COUNTERS];

/* A thread's zeroed counters join the totals until stats_forget_all(). */
void stats_register(struct stats *stats);
void stats_forget_all(void);

void stats_sum(struct stat_totals *totals);
void stats_reset(void);

/* One level over all groups, for a fraction of the cost of stats_sum(). */
uint64_t stats_level(enum group_counter level);

static inline uint64_t stat_total(const struct stat_totals *totals, const struct stat_info *info) {
    return info->grouped ? totals->groups[0][info->index] : totals->counters[info->index];
}
