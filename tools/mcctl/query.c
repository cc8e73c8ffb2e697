#include "tools/mcctl/query.h"

#include "tools/mcctl/binary.h"
#include "tools/mcctl/options.h"

void stats_request(struct wire *wire, const char *report) {
    if (options.sasl)
        binary_request(wire, OPCODE_STAT, (struct packet){.key = str_of(report)});
    else
        buf_printf(&wire->out, "stats%s%s\r\n", *report ? " " : "", report);
}

bool stats_next(struct wire *wire, struct str *name, struct str *value) {
    if (options.sasl) {
        struct packet reply = binary_read(wire);
        *name = reply.key;
        *value = reply.value;
        return reply.status == STATUS_OK && reply.key.len > 0;
    }
    struct str line = wire_line(wire);
    struct str rest = line;
    if (!str_eq(str_token(&rest), STR("STAT"))) {
        *value = str_eq(line, STR("END")) || str_eq(line, STR("RESET")) ? STR("") : line;
        return false;
    }
    *name = str_token(&rest);
    *value = str_trim(rest);
    return true;
}

struct str query_version(struct wire *wire) {
    if (options.sasl)
        return binary_ask(wire, OPCODE_VERSION, (struct packet){0}).value;
    struct str reply = wire_ask(wire, "version");
    if (!str_eq(str_token(&reply), STR("VERSION")))
        wire_fail(wire, "does not answer `version`");
    return reply;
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
    stats.read_at = seconds_now();
    return stats;
}

uint64_t stats_server_time(const struct server_stats *stats) {
    return stats->time + (uint64_t)(seconds_now() - stats->read_at);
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
