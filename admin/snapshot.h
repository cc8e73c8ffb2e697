/* snapshot.h: the value of every statistic in stats.def at one moment. From any thread. */
#pragma once

#include "base/buf.h"
#include "base/stats.h"

struct snapshot {
    struct stat_totals totals;
    uint64_t computed[STAT_GROUPS][COMPUTED_STATS]; /* group 0 is the whole server */
    const char *texts[COMPUTED_STATS];
};

void snapshot_take(struct snapshot *snapshot);

/* Whether the group has anything to report. */
bool snapshot_has_group(const struct snapshot *snapshot, unsigned group);

/* Appends the statistic's value for one group, or for the whole server if `group` is 0. */
void snapshot_show(const struct snapshot *snapshot, const struct stat_info *info, unsigned group,
                   struct buf *out);
