#include "admin/report.h"

#include <inttypes.h>
#include <stdlib.h>

#include "admin/capacity.h"
#include "admin/detail.h"
#include "admin/hotkeys.h"
#include "admin/latency.h"
#include "admin/sizes.h"
#include "admin/snapshot.h"
#include "base/encode.h"
#include "base/options.h"
#include "request.h"

struct report {
    report_sink *sink;
    void *context;
    struct buf name, value; /* of the pair being written */
    bool out_of_memory;
};

/* Sends the value written so far under this name. */
static PRINTF_LIKE(2) void send_as(struct report *report, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&report->name, format, arguments);
    va_end(arguments);
    report->sink(report->context, buf_str(&report->name), buf_str(&report->value));
    report->name.len = report->value.len = 0;
}

/* The pages of stats.def */

static void send_group(struct report *report, const struct snapshot *snapshot, enum stat_page page,
                       unsigned group) {
    FOR_EACH_STAT (info) {
        if (info->grouped && info->group_page == page) {
            snapshot_show(snapshot, info, group, &report->value);
            send_as(report, "%s%u:%s", page == PAGE_ITEMS ? "items:" : "", group,
                    info->group_name ? info->group_name : info->name);
        }
    }
}

static void send_page(struct report *report, enum stat_page page) {
    struct snapshot snapshot;
    snapshot_take(&snapshot);
    for (unsigned group = 1; group < STAT_GROUPS; group++) {
        /* As in stock, `stats items` names only the groups that are worth a cachedump. */
        if (page == PAGE_ITEMS ? snapshot.totals.groups[group][GROUP_COUNTER_curr_items] > 0
                               : snapshot_has_group(&snapshot, group))
            send_group(report, &snapshot, page, group);
    }
    FOR_EACH_STAT (info) {
        if (info->page == page) {
            snapshot_show(&snapshot, info, 0, &report->value);
            send_as(report, "%s", info->name);
        }
    }
}

static void send_settings(struct report *report) {
    struct buf shown = {0};
    FOR_EACH_OPTION (option) {
        if (!option->name || option->unlisted || option->missing)
            continue;
        shown.len = 0;
        option_show(option, &shown);
        if (option->kind == OPTION_CHAR)
            buf_put(&report->value, buf_str(&shown));
        else
            percent_escape(&report->value, buf_str(&shown));
        send_as(report, "%s", option->name);
    }
    report->out_of_memory |= shown.failed;
    buf_free(&shown);
    send_page(report, PAGE_SETTINGS);
}

/* Sizes and hot keys */

static void send_size(void *context, uint64_t size, uint64_t count) {
    struct report *report = context;
    buf_put_u64(&report->value, count);
    send_as(report, "%" PRIu64, size);
}

static void send_sizes(struct report *report) {
    if (settings.track_sizes) {
        sizes_list(send_size, report);
    } else {
        buf_put(&report->value, STR("disabled"));
        send_as(report, "sizes_status");
    }
}

static void send_hot_keys(struct report *report, enum hot_measure measure, const char *name) {
    struct hot_key keys[HOT_KEYS_LISTED];
    size_t count = hotkeys_rank(measure, keys);
    for (size_t i = 0; i < count; i++) {
        percent_escape(&report->value, (struct str){keys[i].name, keys[i].length});
        buf_printf(&report->value, " %" PRIu64, keys[i].per_second);
        send_as(report, "%s:%zu", name, i + 1);
    }
}

/* Connections */

/* Copies of the connections, so that they can be sorted once the workers' locks are released. */
struct connection_list {
    struct buf rows;
    struct buf addresses;
};

struct connection_row {
    struct connection_info info; /* its `address` is no longer valid */
    size_t address_start, address_length;
};

static void copy_connection(void *context, const struct connection_info *info) {
    struct connection_list *list = context;
    struct connection_row row = {*info, list->addresses.len, strlen(info->address)};
    buf_put(&list->addresses, str_of(info->address));
    buf_put(&list->rows, (struct str){(const char *)&row, sizeof row});
}

static int compare_connections(const void *left, const void *right) {
    const struct connection_info *a = left;
    const struct connection_info *b = right;
    int listeners_first = (a->listen_address != NULL) - (b->listen_address != NULL);
    return listeners_first != 0 ? listeners_first : a->id - b->id;
}

static void send_connection(struct report *report, const struct connection_info *info,
                            struct str address) {
    percent_escape(&report->value, address);
    send_as(report, "%d:addr", info->id);
    if (info->listen_address) {
        percent_escape(&report->value, str_of(info->listen_address));
        send_as(report, "%d:listen_addr", info->id);
    }
    buf_put(&report->value, str_of(info->state));
    send_as(report, "%d:state", info->id);
    buf_put_u64(&report->value, info->idle_seconds);
    send_as(report, "%d:secs_since_last_cmd", info->id);
}

static void send_connections(struct report *report) {
    struct connection_list list = {0};
    daemon_services.list_connections(copy_connection, &list);
    struct connection_row *rows = (struct connection_row *)list.rows.data;
    size_t count = list.rows.len / sizeof *rows;
    report->out_of_memory = list.rows.failed || list.addresses.failed;
    if (count > 0 && !report->out_of_memory) {
        qsort(rows, count, sizeof *rows, compare_connections);
        for (const struct connection_row *row = rows; row < rows + count; row++)
            send_connection(
                report, &row->info,
                (struct str){list.addresses.data + row->address_start, row->address_length});
    }
    buf_free(&list.rows);
    buf_free(&list.addresses);
}

/* Subjects */

static bool send_subject(struct report *report, struct str subject, bool in_text) {
    if (subject.len == 0) {
        send_page(report, PAGE_GENERAL);
    } else if (str_is(subject, "items")) {
        send_page(report, PAGE_ITEMS);
    } else if (str_is(subject, "slabs")) {
        send_page(report, PAGE_SLABS);
    } else if (str_is(subject, "settings")) {
        send_settings(report);
    } else if (str_is(subject, "sizes")) {
        send_sizes(report);
    } else if (str_is(subject, "sizing")) {
        capacity_list_sizing(report->sink, report->context);
    } else if (str_is(subject, "reserves")) {
        report->out_of_memory = !capacity_list_reserves(report->sink, report->context);
    } else if (str_is(subject, "conns") && in_text) {
        send_connections(report);
    } else if (str_is(subject, "hotkeys") && settings.dump_enabled) {
        send_hot_keys(report, HOT_REQUESTS, "requests");
        send_hot_keys(report, HOT_BYTES, "bytes");
    } else if (str_is(subject, "reset")) {
        stats_reset();
        cache_reset_stats();
        latency_reset();
        detail_reset();
    } else {
        return str_is(subject, "extstore"); /* there is no flash tier, so nothing to say */
    }
    return true;
}

static bool send_detail(struct report *report, struct str action) {
    if (!str_is(action, "dump"))
        return detail_switch(action);
    detail_dump(&report->value, NULL);
    send_as(report, "detailed");
    return true;
}

bool report_pairs(struct session *session, struct str subject, report_sink *sink, void *context) {
    struct report report = {.sink = sink, .context = context};
    struct str word = str_token(&subject);
    struct str rest = str_trim(subject);
    bool known;
    if (str_is(word, "detail"))
        known = settings.dump_enabled && send_detail(&report, rest);
    else
        known = rest.len == 0 && send_subject(&report, word, session->protocol == &text_protocol);
    session->reply->bytes.failed |=
        report.out_of_memory || report.name.failed || report.value.failed;
    buf_free(&report.name);
    buf_free(&report.value);
    return known;
}
