/* dump.h: a pass over a server's keys. It lists every item that is there from start to end; items
 * that come or go meanwhile may be listed or not.
 *
 * The caller may be as slow as it likes. memcached 1.6.18 holds an item lock while its dump is
 * unread, which would stall its clients and mcctl's own reads. So a thread takes the list at full
 * speed, on a connection of its own, and spools it to a temporary file. */
#pragma once

#include "tools/mcctl/query.h"

struct listed {
    struct str key;
    uint64_t cas;
};

struct dump;

struct dump *dump_open(const struct server *server);

/* False at the end. item->key lasts until the next call. Dies if the server refuses or fails. */
bool dump_next(struct dump *dump, struct listed *item);

/* May be called before the end. */
void dump_close(struct dump *dump);
