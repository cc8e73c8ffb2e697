#include "tools/mcctl/servers.h"

#include <errno.h>
#include <stdlib.h>

#include "tools/mcctl/console.h"
#include "tools/mcctl/input.h"

#define MAX_WEIGHT 10000
#define MAX_FILE_BYTES MB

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

    struct server server = {.host = string_of(host), .weight = 1};
    struct str last = host;
    if (host.at[0] != '/') {
        last = str_cut(&rest, ':');
        server.port = parse_part(entry, last, "port", UINT16_MAX);
    }
    size_t name_len = (size_t)(last.at + last.len - entry.at);
    server.name = string_of((struct str){entry.at, name_len});
    if (name_len < entry.len)
        server.weight = parse_part(entry, rest, "weight", MAX_WEIGHT);
    return server;
}

static void add_server(struct server_list *list, struct server server) {
    if (servers_find(list, server.name) >= 0)
        die("bad list: %s is in it twice", server.name);
    list->at = grown(list->at, list->count, sizeof(*list->at));
    list->at[list->count++] = server;
}

static struct server_list read_file(const char *path) {
    struct buf file = {0};
    if (!buf_read_file(&file, path, MAX_FILE_BYTES + 1))
        die("cannot read %s: %s", path, strerror(errno));
    if (file.len > MAX_FILE_BYTES)
        die("%s is too large for a list of servers", path);
    if (memchr(file.data, '\0', file.len))
        die("%s is not plain text; save it as UTF-8", path);

    struct server_list list = {0};
    for (struct str rest = buf_str(&file), line; (line = next_typed_line(&rest)).len > 0;) {
        for (struct str entries = str_cut(&line, '#'); entries.len > 0;) {
            struct str entry = str_trim(str_cut(&entries, ','));
            if (entry.len > 0)
                add_server(&list, parse_server(entry));
        }
    }
    if (list.count == 0)
        die("%s names no server", path);
    buf_free(&file);
    return list;
}

struct server_list servers_parse(const char *text) {
    if (text[0] == '@')
        return read_file(text + 1);
    struct server_list list = {0};
    struct str rest = str_of(text);
    for (bool more = true; more;) {
        more = memchr(rest.at, ',', rest.len) != NULL;
        struct str lines = str_cut(&rest, ',');
        struct str entry = next_typed_line(&lines);
        if (entry.len == 0) /* often a shell variable that was not set */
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
