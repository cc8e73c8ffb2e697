#include "admin/prometheus.h"

#include "admin/capacity.h"
#include "admin/latency.h"
#include "admin/metric.h"
#include "admin/snapshot.h"

struct page {
    struct buf *out;
    struct snapshot snapshot;
    const char *metric; /* the one being written */
};

static void begin_if_new(struct page *page, const char *metric, const struct stat_info *info) {
    if (strcmp(metric, page->metric) == 0)
        return;
    const char *suffix = strrchr(metric, '_');
    page->metric = metric;
    metric_begin(page->out, metric, suffix && strcmp(suffix, "_total") == 0 ? "counter" : "gauge",
                 info->metric_help ? info->metric_help : info->help);
}

static void put_sample(struct page *page, const char *metric, const struct stat_info *info,
                       unsigned group) {
    struct buf *out = page->out;
    begin_if_new(page, metric, info);
    buf_printf(out, METRIC_PREFIX "%s", metric);
    if (info->form == STAT_TEXT) { /* a text can only be a label */
        buf_put(out, STR("{version=\""));
        snapshot_show(&page->snapshot, info, group, out);
        buf_put(out, STR("\"} 1\n"));
        return;
    }
    if (group > 0)
        buf_printf(out, "{slab=\"%u\"%s%s}", group, info->labels ? "," : "",
                   info->labels ? info->labels : "");
    else if (info->labels)
        buf_printf(out, "{%s}", info->labels);
    buf_put(out, STR(" "));
    snapshot_show(&page->snapshot, info, group, out);
    buf_put(out, STR("\n"));
}

void prometheus_render(struct buf *out) {
    struct page page = {.out = out, .metric = ""};
    snapshot_take(&page.snapshot);
    FOR_EACH_STAT (info) {
        if (info->metric && (!info->flash || settings.ext_path))
            put_sample(&page, info->metric, info, 0);
    }
    FOR_EACH_STAT (info) {
        for (unsigned group = 1; info->group_metric && group < STAT_GROUPS; group++) {
            if (snapshot_has_group(&page.snapshot, group))
                put_sample(&page, info->group_metric, info, group);
        }
    }
    capacity_render(out);
    latency_render(&page.snapshot.totals, out);
}
