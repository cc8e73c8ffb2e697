#include "admin/report.h"

#include <inttypes.h>
#include <stdlib.h>

#include "admin/capacity.h"
#include "admin/detail.h"
#include "admin/hotkeys.h"
#include "admin/latency.h"
#include "admin/sizes.h"
#include "admin/slowlog.h"
#include "admin/snapshot.h"
#include "base/encode.h"
#include "base/options.h"
#include "request.h"

struct report {
    const struct rights *rights; /* it may name only the keys and prefixes that these can read */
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
        if (info->page == page && (!info->flash || settings.ext_path)) {
            snapshot_show(&snapshot, info, 0, &report->value);
            send_as(report, "%s", info->name);
        }
    }
}

static void send_general(struct report *report) {
    send_page(report, PAGE_GENERAL);
}

static void send_items(struct report *report) {
    send_page(report, PAGE_ITEMS);
}

static void send_slabs(struct report *report) {
    send_page(report, PAGE_SLABS);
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

static void send_ranking(struct report *report, enum hot_measure measure, const char *name) {
    struct hot_key keys[HOT_KEYS_LISTED];
    size_t count = hotkeys_rank(measure, report->rights, keys);
    for (size_t i = 0; i < count; i++) {
        percent_escape(&report->value, (struct str){keys[i].name, keys[i].length});
        buf_printf(&report->value, " %" PRIu64, keys[i].per_second);
        send_as(report, "%s:%zu", name, i + 1);
    }
}

static void send_hot_keys(struct report *report) {
    send_ranking(report, HOT_REQUESTS, "requests");
    send_ranking(report, HOT_BYTES, "bytes");
}

/* Latency */

static void send_number(struct report *report, const char *kind, const char *name, uint64_t value) {
    buf_put_u64(&report->value, value);
    send_as(report, "%s:%s", kind, name);
}

static void send_latency(struct report *report) {
    struct recent_latency recent;
    latency_recent(&recent);
    for (enum command_kind kind = 0; kind < COMMAND_KINDS; kind++) {
        const char *name = command_kind_names[kind];
        send_number(report, name, "count", recent.of_kind[kind].count);
        send_number(report, name, "p50_us", recent.of_kind[kind].p50_us);
        send_number(report, name, "p99_us", recent.of_kind[kind].p99_us);
        send_number(report, name, "p999_us", recent.of_kind[kind].p999_us);
    }
}

static void send_slow_command(void *context, uint64_t id, struct str line) {
    struct report *report = context;
    buf_put(&report->value, line);
    send_as(report, "%" PRIu64, id);
}

static void send_slow_log(struct report *report) {
    slowlog_list(report->rights, send_slow_command, report);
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

static void send_sizing(struct report *report) {
    capacity_list_sizing(report->sink, report->context);
}

static void send_reserves(struct report *report) {
    report->out_of_memory = !capacity_list_reserves(report->rights, report->sink, report->context);
}

/* Stock sorts pages into buckets by their role. Here they are all in the first. */
static void send_flash_pages(struct report *report) {
    struct cache_flash_page page;
    for (uint32_t number = 0; cache_flash_page(number, &page); number++) {
        const struct {
            const char *name;
            uint64_t value;
        } fields[] = {
            {"version", page.version}, {"bytes", page.bytes}, {"bucket", 0}, {"free_bucket", 0}};
        for (size_t i = 0; i < COUNT_OF(fields); i++) {
            buf_put_u64(&report->value, fields[i].value);
            send_as(report, "%" PRIu32 ":%s", number, fields[i].name);
        }
    }
}

static void reset(struct report *report) {
    (void)report;
    stats_reset();
    cache_reset_stats();
    latency_reset();
    slowlog_reset();
    detail_reset();
}

static const struct subject {
    const char *name;
    void (*send)(struct report *report); /* NULL for those that take arguments */
    enum access access;
    bool shows_keys; /* so -X forbids it */
    bool text_only;
} subjects[] = {
    {"", send_general, .access = ACCESS_REPORT},
    {"items", send_items, .access = ACCESS_REPORT},
    {"slabs", send_slabs, .access = ACCESS_REPORT},
    {"settings", send_settings, .access = ACCESS_REPORT},
    {"sizes", send_sizes, .access = ACCESS_REPORT},
    {"sizing", send_sizing, .access = ACCESS_REPORT},
    {"reserves", send_reserves, .access = ACCESS_REPORT},
    {"latency", send_latency, .access = ACCESS_REPORT},
    {"extstore", send_flash_pages, .access = ACCESS_REPORT},
    {"hotkeys", send_hot_keys, .access = ACCESS_REPORT, .shows_keys = true},
    {"slowlog", send_slow_log, .access = ACCESS_REPORT, .shows_keys = true},
    {"detail", .access = ACCESS_REPORT, .shows_keys = true},
    {"cachedump", .access = ACCESS_REPORT, .shows_keys = true},
    {"conns", send_connections, .access = ACCESS_ADMIN, .text_only = true},
    {"reset", reset, .access = ACCESS_ADMIN},
};

static const struct subject *find_subject(struct str word) {
    for (size_t i = 0; i < COUNT_OF(subjects); i++) {
        if (str_is(word, subjects[i].name))
            return &subjects[i];
    }
    return NULL;
}

enum access report_access(struct str subject) {
    struct str word = str_token(&subject);
    const struct subject *found = find_subject(word);
    bool switches_detail = str_is(word, "detail") && !str_is(str_trim(subject), "dump");
    return found && !switches_detail ? found->access : ACCESS_ADMIN;
}

const char *report_forbidden(struct str word) {
    const struct subject *found = find_subject(word);
    return found && found->shows_keys && !settings.dump_enabled ? found->name : NULL;
}

static bool send_detail(struct report *report, struct str action) {
    if (!str_is(action, "dump"))
        return detail_switch(action);
    detail_dump(&report->value, report->rights);
    send_as(report, "detailed");
    return true;
}

static bool send_subject(struct report *report, struct str subject, bool in_text) {
    struct str word = str_token(&subject);
    struct str rest = str_trim(subject);
    const struct subject *found = find_subject(word);
    if (!found || report_forbidden(word) || (found->text_only && !in_text))
        return false;
    if (str_is(word, "detail"))
        return send_detail(report, rest);
    if (!found->send || rest.len > 0)
        return false;
    found->send(report);
    return true;
}

bool report_pairs(struct session *session, struct str subject, report_sink *sink, void *context) {
    struct report report = {.rights = session->rights, .sink = sink, .context = context};
    bool known = send_subject(&report, subject, session->protocol == &text_protocol);
    session->reply->bytes.failed |=
        report.out_of_memory || report.name.failed || report.value.failed;
    buf_free(&report.name);
    buf_free(&report.value);
    return known;
}
