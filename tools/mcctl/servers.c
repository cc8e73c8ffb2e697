#include "tools/mcctl/servers.h"

#include <stdlib.h>

#include "tools/mcctl/console.h"

#define MAX_WEIGHT 10000

static char *copy_of(struct str text) {
    return allocated(strndup(text.at, text.len));
}

static unsigned parse_part(struct str entry, struct str text, const char *part, unsigned max) {
    uint64_t number;
    if (!str_to_u64(text, &number) || number < 1 || number > max)
        die("bad server '%s': expected host:port[:weight], with a %s from 1 to %u",
            printable(entry), part, max);
    return (unsigned)number;
}

static struct server parse_server(struct str entry) {
    struct str rest = entry;
    struct str host;
    if (str_starts_with(entry, STR("["))) {
        host = str_skip(str_cut(&rest, ']'), 1);
        if (str_cut(&rest, ':').len > 0)
            host.len = 0;
    } else {
        host = str_cut(&rest, ':');
    }
    if (host.len == 0 || has_control_byte(host) ||
        (host.at[0] != '/' && memchr(host.at, ' ', host.len)))
        die("bad server '%s': expected host:port[:weight]", printable(entry));

    struct server server = {.host = copy_of(host), .weight = 1};
    struct str last = host;
    if (host.at[0] != '/') {
        last = str_cut(&rest, ':');
        server.port = parse_part(entry, last, "port", UINT16_MAX);
    }
    size_t name_len = (size_t)(last.at + last.len - entry.at);
    server.name = copy_of((struct str){entry.at, name_len});
    if (name_len < entry.len)
        server.weight = parse_part(entry, rest, "weight", MAX_WEIGHT);
    return server;
}

static void add_server(struct server_list *list, struct server server) {
    if (servers_find(list, server.name) >= 0)
        die("bad list: %s is in it twice", server.name);
    list->at = allocated(reallocarray(list->at, list->count + 1, sizeof(*list->at)));
    list->at[list->count++] = server;
}

/* Nothing beside a comma is refused: it is often a shell variable that was not set. */
struct server_list servers_parse(const char *text) {
    struct server_list list = {0};
    struct str rest = str_of(text);
    for (bool more = true; more;) {
        more = memchr(rest.at, ',', rest.len) != NULL;
        struct str lines = str_cut(&rest, ',');
        struct str entry = next_typed_line(&lines);
        if (entry.len == 0)
            die("bad list '%s': entry %zu is empty", printable(str_of(text)), list.count + 1);
        for (; entry.len > 0; entry = next_typed_line(&lines))
            add_server(&list, parse_server(entry));
    }
    return list;
}

int servers_find(const struct server_list *list, const char *name) {
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->at[i].name, name) == 0)
            return (int)i;
    return -1;
}
