/* spool.h: a list of items in a temporary file, for lists that may be too long for memory.
 * One thread may append while another reads what has been flushed. The file has no name, and so
 * goes when the program ends. A failure of the file ends the program. */
#pragma once

#include "tools/mcctl/console.h"

/* What a server's list of keys says about an item. */
struct listed {
    struct str key;
    uint64_t cas;
    uint64_t size;    /* bytes that it takes on the server */
    uint64_t expires; /* a Unix time on the server's clock, or 0 for never */
    bool was_read;
};

struct spool {
    FILE *writer; /* NULL while closed */
    FILE *reader;
    char key[MAX_KEY]; /* of the item that was read last */
};

void spool_open(struct spool *spool);

/* Does nothing to a spool that is zeroed or closed. */
void spool_close(struct spool *spool);

void spool_append(struct spool *spool, const struct listed *item);
void spool_flush(struct spool *spool);

/* The caller keeps count of the items, and must not read past those that were flushed.
 * The key lasts until the next read. */
struct listed spool_read(struct spool *spool);
