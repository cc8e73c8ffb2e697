/* stats.c: the stats command. It passes on whatever lines the servers send, and sums those whose
 * sum means something. */
#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>

#include "tools/mcctl/input.h"
#include "tools/mcctl/json.h"
#include "tools/mcctl/options.h"
#include "tools/mcctl/pool.h"

/* Numbers that describe a server, and are no amount of anything. */
static const char *const not_amounts[] = {
    "pid",           "uptime",          "time",      "*version",    "libevent",      "pointer_size",
    "*_power_level", "*_p[0-9]*",       "*:p[0-9]*", "*chunk_size", "*chunks_per_*", "*:age*",
    "*:*_time",      "accepting_conns", "*_is_*",    "*_running",   "*_ratio",       "*_since_*"};

/* In these groups, equal names on two servers are unrelated. */
static const char *const unsummed_groups[] = {"conns", "hotkeys", "slowlog", "sizing"};

/* The only settings that are amounts. */
static const char *const summed_settings[] = {"maxbytes", "maxconns", "num_threads"};

/* One server's reply: names and values in turn. */
typedef struct str_list report;

struct total {
    struct str name;
    uint64_t whole;
    double fractional; /* the sum of the values that are not whole numbers, such as CPU seconds */
    bool has_fraction;
};

struct totals {
    struct total *at;
    size_t count;
    size_t expected; /* where the next name probably is, as servers use the same order */
};

static const char *group(void) {
    return options.operand_count > 0 ? options.operands[0] : "";
}

static bool matches_any(const char *name, const char *const *patterns, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

static bool is_summed(const char *name) {
    if (strcmp(group(), "settings") == 0)
        return matches_any(name, summed_settings, COUNT_OF(summed_settings));
    return !matches_any(group(), unsummed_groups, COUNT_OF(unsummed_groups)) &&
           !matches_any(name, not_amounts, COUNT_OF(not_amounts));
}

static size_t count_digits(struct str text) {
    size_t count = 0;
    while (count < text.len && isdigit((unsigned char)text.at[count]))
        count++;
    return count;
}

/* Whether the value is a decimal number, written as JSON would write it. */
static bool is_number(struct str value) {
    value = str_skip(value, str_starts_with(value, STR("-")));
    size_t digits = count_digits(value);
    if (digits == 0 || (digits > 1 && value.at[0] == '0'))
        return false;
    struct str rest = str_skip(value, digits);
    return rest.len == 0 ||
           (rest.len > 1 && rest.at[0] == '.' && count_digits(str_skip(rest, 1)) == rest.len - 1);
}

static struct total *total_named(struct totals *totals, struct str name) {
    for (size_t step = 0; step < totals->count; step++) {
        size_t index = (totals->expected + step) % totals->count;
        if (str_eq(totals->at[index].name, name)) {
            totals->expected = index + 1;
            return &totals->at[index];
        }
    }
    totals->at = grown(totals->at, totals->count, sizeof(*totals->at));
    totals->at[totals->count] = (struct total){.name = name};
    return &totals->at[totals->count++];
}

static void add_to_totals(struct totals *totals, const report *lines) {
    for (size_t i = 0; i < lines->count; i += 2) {
        struct str value = lines->at[i + 1];
        if (!is_number(value) || !is_summed(lines->at[i].at))
            continue;
        struct total *total = total_named(totals, lines->at[i]);
        uint64_t whole;
        if (str_to_u64(value, &whole)) {
            total->whole += whole;
        } else {
            total->fractional += strtod(value.at, NULL);
            total->has_fraction = true;
        }
    }
}

/* The sums, in the form of one more server's report. */
static report sum_reports(const struct pool *pool) {
    struct totals totals = {0};
    for (const struct member *member = pool->members; member < pool->end; member++)
        add_to_totals(&totals, member->result);
    report sums = {0};
    for (const struct total *total = totals.at; total < totals.at + totals.count; total++) {
        char value[64];
        if (total->has_fraction)
            snprintf(value, sizeof(value), "%.6f", (double)total->whole + total->fractional);
        else
            snprintf(value, sizeof(value), "%" PRIu64, total->whole);
        str_list_add(&sums, total->name);
        str_list_add(&sums, str_of(value));
    }
    free(totals.at);
    return sums;
}

/* Values can come from clients or files, so what is not plain text is replaced. */
static void add_text(report *lines, struct str text) {
    char *copy = (char *)str_list_add(lines, text).at;
    for (size_t i = 0; i < text.len; i++)
        if (!isascii(copy[i]) || !isprint(copy[i]))
            copy[i] = '?';
}

static void read_report(struct wire *wire, void *result) {
    stats_request(wire, group());
    struct str name, value;
    while (stats_next(wire, &name, &value)) {
        add_text(result, name);
        add_text(result, value);
    }
    if (value.len > 0)
        wire_fail(wire, "cannot give `stats %s`: %s", group(), printable(value));
    if (wire_failed(wire))
        str_list_free(result);
}

static void print_report(const char *owner, const report *lines) {
    for (size_t i = 0; i < lines->count; i += 2)
        printf("%s %s %s\n", owner, lines->at[i].at, lines->at[i + 1].at);
}

static void write_report(const char *name, const report *lines) {
    json_open_object(name);
    for (size_t i = 0; i < lines->count; i += 2) {
        if (is_number(lines->at[i + 1]))
            json_digits(lines->at[i].at, lines->at[i + 1]);
        else
            json_string(lines->at[i].at, lines->at[i + 1].at);
    }
    json_close();
}

static void describe(const void *result) {
    write_report("stats", result);
}

int run_stats(void) {
    if (has_control_byte(str_of(group())))
        die("bad group '%s'", printable(str_of(group())));
    struct pool pool = pool_new(&options.servers, sizeof(report));
    pool_ask(&pool, read_report);
    report sums = sum_reports(&pool);
    if (options.json) {
        json_open_object(NULL);
        pool_write_json(&pool, describe);
        write_report("total", &sums);
        json_close();
    } else {
        for (struct member *member = pool.members; member < pool.end; member++)
            print_report(member->wire.server->name, member->result);
        print_report("total", &sums);
    }
    str_list_free(&sums);
    for (struct member *member = pool.members; member < pool.end; member++)
        str_list_free(member->result);
    return pool_close(&pool);
}
