#include "base/stats.h"

#include <pthread.h>
#include <string.h>

const struct stat_info stat_infos[] = {
#define COUNTER(id, ...) {.name = #id, .index = COUNTER_##id, .help = __VA_ARGS__},
#define GROUP_COUNTER(id, ...)                                                                     \
    {.name = #id, .grouped = true, .index = GROUP_COUNTER_##id, .help = __VA_ARGS__},
#define COMPUTED(id, ...)                                                                          \
    {.name = #id, .computed = true, .index = COMPUTED_##id, .help = __VA_ARGS__},
#define GROUP_COMPUTED(id, ...) COMPUTED(id, __VA_ARGS__, .grouped = true, .page = PAGE_NONE)
#include "base/stats.def"
};

/* Guards the list and the baseline. A reset moves the baseline, as it may not write
 * the counters. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct stats *all_threads;
static struct stat_totals baseline;

void stats_register(struct stats *stats) {
    pthread_mutex_lock(&lock);
    stats->next = all_threads;
    all_threads = stats;
    pthread_mutex_unlock(&lock);
}

void stats_forget_all(void) {
    pthread_mutex_lock(&lock);
    all_threads = NULL;
    memset(&baseline, 0, sizeof baseline);
    pthread_mutex_unlock(&lock);
}

/* One thread may add an item and another remove it, so a sum taken meanwhile can be negative. */
static uint64_t not_negative(uint64_t sum) {
    return (int64_t)sum < 0 ? 0 : sum;
}

static uint64_t sum_counter(unsigned index) {
    uint64_t sum = 0;
    for (struct stats *stats = all_threads; stats; stats = stats->next)
        sum += load_relaxed(&stats->counters[index]);
    return not_negative(sum);
}

static uint64_t sum_group(unsigned group, unsigned index) {
    uint64_t sum = 0;
    for (struct stats *stats = all_threads; stats; stats = stats->next)
        sum += load_relaxed(&stats->groups[group][index]);
    return not_negative(sum);
}

static uint64_t sum_durations(enum command_kind kind, unsigned cell) {
    uint64_t sum = 0;
    for (struct stats *stats = all_threads; stats; stats = stats->next)
        sum += load_relaxed(&stats->durations[kind][cell]);
    return sum;
}

void stats_sum(struct stat_totals *totals) {
    memset(totals->groups[0], 0, sizeof totals->groups[0]);
    pthread_mutex_lock(&lock);
    for (unsigned i = 0; i < COUNTERS; i++)
        totals->counters[i] = sum_counter(i) - baseline.counters[i];
    for (unsigned group = 1; group < STAT_GROUPS; group++) {
        for (unsigned i = 0; i < GROUP_COUNTERS; i++) {
            totals->groups[group][i] = sum_group(group, i) - baseline.groups[group][i];
            totals->groups[0][i] += totals->groups[group][i];
        }
    }
    for (enum command_kind kind = 0; kind < COMMAND_KINDS; kind++) {
        for (unsigned i = 0; i < DURATION_CELLS; i++)
            totals->durations[kind][i] = sum_durations(kind, i) - baseline.durations[kind][i];
    }
    pthread_mutex_unlock(&lock);
}

void stats_reset(void) {
    pthread_mutex_lock(&lock);
    FOR_EACH_STAT (info) {
        if (info->level || info->computed)
            continue;
        if (!info->grouped)
            baseline.counters[info->index] = sum_counter(info->index);
        for (unsigned group = 1; info->grouped && group < STAT_GROUPS; group++)
            baseline.groups[group][info->index] = sum_group(group, info->index);
    }
    for (enum command_kind kind = 0; kind < COMMAND_KINDS; kind++) {
        for (unsigned i = 0; i < DURATION_CELLS; i++)
            baseline.durations[kind][i] = sum_durations(kind, i);
    }
    pthread_mutex_unlock(&lock);
}

uint64_t stats_level(enum group_counter level) {
    uint64_t sum = 0;
    pthread_mutex_lock(&lock);
    for (unsigned group = 1; group < STAT_GROUPS; group++)
        sum += sum_group(group, level);
    pthread_mutex_unlock(&lock);
    return sum;
}

uint64_t stats_since_start(enum counter counter) {
    pthread_mutex_lock(&lock);
    uint64_t sum = sum_counter(counter);
    pthread_mutex_unlock(&lock);
    return sum;
}
