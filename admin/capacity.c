#include "admin/capacity.h"

#include <inttypes.h>
#include <stdio.h>

#include "admin/metric.h"
#include "base/encode.h"

#define NAME_MAX_LENGTH 64

static const struct reserve_field {
    const char *name, *metric, *type, *help;
    size_t offset;
} reserve_fields[] = {
    {"limit_bytes", "reserve_limit_bytes", "gauge", "The size of a reserve.",
     offsetof(struct cache_reserve, size)},
    {"used_bytes", "reserve_used_bytes", "gauge", "Memory that the keys of a reserve take.",
     offsetof(struct cache_reserve, bytes)},
    {"items", "reserve_items", "gauge", "Items with the prefix of a reserve.",
     offsetof(struct cache_reserve, items)},
    {"evictions", "reserve_evictions_total", "counter",
     "Items evicted because their reserve was over its size.",
     offsetof(struct cache_reserve, evictions)},
};

#define FOR_EACH_FIELD(field)                                                                      \
    for (const struct reserve_field *(field) = reserve_fields;                                     \
         (field) < reserve_fields + COUNT_OF(reserve_fields); (field)++)

static uint64_t value_in(const struct cache_reserve *reserve, const struct reserve_field *field) {
    return *(const uint64_t *)((const char *)reserve + field->offset);
}

/* stats */

static void send_number(report_sink *sink, void *context, const char *name, uint64_t number) {
    char digits[U64_DIGITS];
    sink(context, str_of(name),
         (struct str){digits, (size_t)(format_u64(digits, number) - digits)});
}

bool capacity_list_reserves(const struct rights *rights, report_sink *sink, void *context) {
    struct cache_reserve reserve;
    struct buf prefix = {0};
    char name[NAME_MAX_LENGTH];
    for (unsigned number = 0; cache_reserve(number, &reserve); number++) {
        if (!rights_can_read(rights, (struct str){reserve.prefix, reserve.prefix_length}))
            continue;
        prefix.len = 0;
        percent_escape(&prefix, (struct str){reserve.prefix, reserve.prefix_length});
        snprintf(name, sizeof name, "%u:prefix", number + 1);
        sink(context, str_of(name), buf_str(&prefix));
        FOR_EACH_FIELD (field) {
            snprintf(name, sizeof name, "%u:%s", number + 1, field->name);
            send_number(sink, context, name, value_in(&reserve, field));
        }
    }
    bool complete = !prefix.failed;
    buf_free(&prefix);
    return complete;
}

void capacity_list_sizing(report_sink *sink, void *context) {
    struct cache_sizing sizing;
    cache_sizing(&sizing);
    sink(context, STR("status"), sizing.count > 0 ? STR("ok") : STR("too_little_traffic"));
    send_number(sink, context, "limit_megabytes", sizing.megabytes);
    send_number(sink, context, "gets", sizing.gets);
    for (unsigned i = 0; i < sizing.count; i++) {
        char name[NAME_MAX_LENGTH];
        snprintf(name, sizeof name, "%" PRIu64 ":get_hits", sizing.points[i].megabytes);
        send_number(sink, context, name, sizing.points[i].hits);
    }
}

/* Metrics */

/* As `stats reserves` shows it, with the two characters that would end a label escaped too. */
static void put_label(struct buf *out, struct str text) {
    for (const char *byte = text.at; byte < text.at + text.len; byte++) {
        if (*byte == '"' || *byte == '\\')
            buf_put(out, STR("\\"));
        percent_escape(out, (struct str){byte, 1});
    }
}

static void render_reserves(struct buf *out) {
    struct cache_reserve reserve;
    FOR_EACH_FIELD (field) {
        for (unsigned number = 0; cache_reserve(number, &reserve); number++) {
            if (number == 0)
                metric_begin(out, field->metric, field->type, field->help);
            buf_printf(out, METRIC_PREFIX "%s{prefix=\"", field->metric);
            put_label(out, (struct str){reserve.prefix, reserve.prefix_length});
            buf_printf(out, "\"} %" PRIu64 "\n", value_in(&reserve, field));
        }
    }
}

static void render_sizing(struct buf *out) {
    struct cache_sizing sizing;
    cache_sizing(&sizing);
    metric_begin(out, "sizing_enough_traffic", "gauge",
                 "1 once there have been enough gets to tell what other limits would do.");
    buf_printf(out, METRIC_PREFIX "sizing_enough_traffic %d\n", sizing.count > 0);
    metric_begin(out, "sizing_gets_total", "counter", "The gets that sizing_get_hits_total is of.");
    buf_printf(out, METRIC_PREFIX "sizing_gets_total %" PRIu64 "\n", sizing.gets);
    if (sizing.count > 0)
        metric_begin(out, "sizing_get_hits_total", "counter",
                     "An estimate of the gets that would have hit under another memory limit.");
    for (unsigned i = 0; i < sizing.count; i++)
        buf_printf(out,
                   METRIC_PREFIX "sizing_get_hits_total{megabytes=\"%" PRIu64 "\"} %" PRIu64 "\n",
                   sizing.points[i].megabytes, sizing.points[i].hits);
}

void capacity_render(struct buf *out) {
    render_reserves(out);
    render_sizing(out);
}
