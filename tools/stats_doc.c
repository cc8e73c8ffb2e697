/* Prints doc/stats.md, the reference of statistics, from base/stats.def. */
#include <stdio.h>
#include <stdlib.h>

#include "base/stats.h"

static void print_row(const char *prefix, const char *name, const struct stat_info *info,
                      const char *metric) {
    printf("| `%s%s` | %s |", prefix, name, info->help);
    if (metric && info->labels)
        printf(" `%s{%s}`", metric, info->labels);
    else if (metric)
        printf(" `%s`", metric);
    puts(" |");
}

static void print_page(enum stat_page page, const char *heading) {
    printf("\n## %s\n\n| Name | Meaning | Metric |\n|---|---|---|\n", heading);
    FOR_EACH_STAT (info) {
        if (info->grouped && info->group_page == page && page != PAGE_GENERAL)
            print_row(page == PAGE_ITEMS ? "items:N:" : "N:",
                      info->group_name ? info->group_name : info->name, info, info->group_metric);
        else if (info->page == page && (page != PAGE_NONE || info->metric))
            print_row("", info->name, info, info->metric);
    }
}

int main(void) {
    puts("# Statistics\n\n"
         "Generated from `base/stats.def` by `tools/stats_doc`. [monitoring.md](monitoring.md)\n"
         "describes the commands.\n\n"
         "Every metric's name begins with `" METRIC_PREFIX
         "`. `N` is a size group, which metrics give as\n"
         "the label `slab`. `stats reset` zeroes what counts events, and keeps what describes the\n"
         "present.");
    print_page(PAGE_GENERAL, "`stats`");
    print_page(PAGE_ITEMS, "`stats items`");
    print_page(PAGE_SLABS, "`stats slabs`");
    print_page(PAGE_SETTINGS, "`stats settings`, beside the options");
    print_page(PAGE_NONE, "Only in `/metrics`");
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
