/* marks.h: telling mcctl's copies on a target from what clients wrote there.
 *
 * A change to an item gives it a new CAS value, so an item is a copy as long as it has the CAS
 * value that it got as one. Where the writer may choose that value, the mark is part of it:
 *
 *     | 16 bits of signature | 16 bits of mark | 31 bits of serial number | 1 bit: has a value |
 *
 * The last bit is there because `md x` empties an item and leaves its CAS value. An empty item that
 * was copied with a value has therefore been changed by a client.
 *
 * For an older server the marks are kept in a sparse file, indexed by CAS value. Either way they
 * take no memory, and a second run finds them. */
#pragma once

#include "tools/mcctl/query.h"

/* An item that a client wrote. */
#define MARK_NONE 0

/* A copy that has been handed over: it no longer depends on its original. */
#define MARK_SETTLED 1

/* An original that a rebalance moved, but kept in case some client still looks for it there.
 * Nobody keeps it current, so it must not pass for a client's write if the pool shrinks back. */
#define MARK_RETIRED 2

/* Every other mark names the server that the copy follows. */

typedef uint16_t mark_t;

struct marks {
    char *path; /* NULL if the marks are in the CAS values; empty if there is no folder for it */
    int fd;     /* -1 until the file exists */
    uint32_t serial;
};

/* The mark for copies of that server's items. */
mark_t mark_for_source(const struct server *source);

/* Whether an item with this mark is one that a rebalance of these servers left behind. Its place
 * says nothing about the clients' placement. */
bool mark_is_leftover(mark_t mark, const struct server_list *from, const struct server_list *to);

void marks_open(struct marks *marks, struct wire *target, const struct server_stats *stats);

/* Does nothing to marks that are zeroed. */
void marks_close(struct marks *marks);

mark_t marks_lookup(const struct marks *marks, uint64_t cas);

/* Whether `cas` belongs to a copy that had a value when it was made. */
bool marks_promise_value(uint64_t cas);

/* Marking takes two steps: add flags to an `ms` request, and pass on the reply if it succeeds. */
void marks_put_flags(struct marks *marks, struct buf *request, mark_t mark, bool has_value);
void marks_note_reply(struct marks *marks, struct str reply, mark_t mark);

/* Marks an item that stays as it is. False if that takes a write to the server instead. */
bool marks_record(struct marks *marks, uint64_t cas, mark_t mark);
