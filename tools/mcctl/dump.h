/* dump.h: a pass over a server's keys. It lists every item that is there from start to end; items
 * that come or go meanwhile may be listed or not. They come in the order of a hash of their keys,
 * so the first of them are a random sample.
 *
 * The caller may be as slow as it likes. memcached 1.6.18 holds an item lock while its dump is
 * unread, which would stall its clients and mcctl's own reads. So a thread takes the list at full
 * speed, on a connection of its own, and spools it to a temporary file. */
#pragma once

#include "tools/mcctl/query.h"
#include "tools/mcctl/spool.h"

struct dump;

/* Lists the server that `owner` is connected to. If that fails, the list ends early and `owner`
 * fails with the same problem. Nothing is listed if `owner` has failed already. */
struct dump *dump_open(struct wire *owner);

/* False at the end. item->key lasts until the next call. */
bool dump_next(struct dump *dump, struct listed *item);

/* May be called before the end. */
void dump_close(struct dump *dump);
