#include "admin/report.h"

#include <unistd.h>

#include "base/options.h"

static void put_number(report_sink *sink, void *context, const char *name, uint64_t number) {
    char digits[U64_DIGITS];
    sink(context, str_of(name),
         (struct str){digits, (size_t)(format_u64(digits, number) - digits)});
}

bool report_pairs(struct session *session, struct str subject, report_sink *sink, void *context) {
    (void)session;
    if (subject.len > 0)
        return false;
    struct stat_totals totals;
    struct cache_usage usage;
    stats_sum(&totals);
    cache_usage(&usage);
    put_number(sink, context, "pid", (uint64_t)getpid());
    put_number(sink, context, "hash_bytes", usage.table_bytes);
    put_number(sink, context, "total_malloced", usage.resident_bytes);
    for (size_t i = 0; i < COUNT_OF(stat_infos); i++)
        put_number(sink, context, stat_infos[i].name, stat_total(&totals, &stat_infos[i]));
    return true;
}
