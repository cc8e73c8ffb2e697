#include "tools/mcctl/query.h"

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

uint64_t stats_removals(const struct server_stats *stats) {
    return stats->delete_hits + stats->delete_misses + stats->cmd_flush + stats->cmd_flush_prefix;
}

struct str line_field(struct str line, struct str name) {
    const char *found = memmem(line.at, line.len, name.at, name.len);
    if (!found)
        return STR("");
    struct str rest = str_skip(line, (size_t)(found - line.at) + name.len);
    return str_cut(&rest, ' ');
}
