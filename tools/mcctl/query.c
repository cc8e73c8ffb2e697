#include "tools/mcctl/query.h"

#include <poll.h>

#include "base/encode.h"
#include "tools/mcctl/console.h"

#define BUSY_PATIENCE_SECONDS 120
#define BUSY_RETRY_MS 50

void stats_request(struct wire *wire, const char *report) {
    buf_printf(&wire->out, "stats%s%s\r\n", *report ? " " : "", report);
}

bool stats_next(struct wire *wire, struct str *name, struct str *value) {
    struct str line = wire_line(wire);
    if (!str_eq(str_token(&line), STR("STAT")))
        return false;
    *name = str_token(&line);
    *value = str_trim(line);
    return true;
}

struct server_stats query_stats(struct wire *wire) {
    struct server_stats stats = {0};
    const struct {
        struct str name;
        uint64_t *value;
    } fields[] = {
#define X(name) {STR(#name), &stats.name},
        SERVER_STATS(X)
#undef X
    };
    stats_request(wire, "");
    for (struct str name, value; stats_next(wire, &name, &value);) {
        stats.is_quickslab |= str_eq(name, STR("quickslab_version"));
        for (size_t i = 0; i < COUNT_OF(fields); i++)
            if (str_eq(name, fields[i].name))
                str_to_u64(value, fields[i].value);
    }
    if (stats.time == 0)
        wire_fail(wire, "does not answer `stats`");
    return stats;
}

struct str line_field(struct str line, struct str name) {
    const char *found = memmem(line.at, line.len, name.at, name.len);
    if (!found)
        return STR("");
    struct str rest = str_skip(line, (size_t)(found - line.at) + name.len);
    return str_cut(&rest, ' ');
}

void dump_open(struct dump *dump, const struct server *server) {
    *dump = (struct dump){0};
    wire_open(&dump->wire, server, WIRE_MUST_WORK);
}

void dump_close(struct dump *dump) {
    wire_close(&dump->wire);
}

/* Returns the first line of the list. `hash` is the one order in which the original server does
 * not pass over busy items. It has one crawler, which its own upkeep also uses. */
static struct str begin_dump(struct wire *wire) {
    for (double give_up_at = seconds_now() + BUSY_PATIENCE_SECONDS;; poll(NULL, 0, BUSY_RETRY_MS)) {
        struct str line = wire_ask(wire, "lru_crawler metadump hash");
        if (str_eq(line, STR("OK")))
            line = wire_line(wire);
        bool is_busy =
            str_starts_with(line, STR("BUSY")) || str_starts_with(line, STR("ERROR locked"));
        if (!is_busy || seconds_now() > give_up_at)
            return line;
    }
}

bool dump_next(struct dump *dump, struct str *key) {
    dump->line = dump->has_begun ? wire_line(&dump->wire) : begin_dump(&dump->wire);
    dump->has_begun = true;
    if (str_eq(dump->line, STR("END")))
        return false;
    ssize_t length = percent_decode(line_field(dump->line, STR("key=")), dump->key, MAX_KEY);
    if (length <= 0)
        wire_fail(&dump->wire, "cannot list its keys: %s", printable(dump->line));
    *key = (struct str){dump->key, (size_t)length};
    return true;
}

uint64_t dump_cas(const struct dump *dump) {
    uint64_t cas = 0;
    str_to_u64(line_field(dump->line, STR(" cas=")), &cas);
    return cas;
}
