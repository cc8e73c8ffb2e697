/* marks.h: telling mcctl's copies on a target from what clients wrote there.
 *
 * Every change to an item gives it a new CAS value, so an item is a copy exactly as long as it has
 * the CAS value that it got as one. Where the writer may choose that value, the mark is part of it:
 *
 *     | 16 bits of signature | 16 bits of mark | 32 bits of serial number |
 *
 * For an older server the marks are kept in a sparse file, indexed by CAS value. Either way they
 * take no memory, and a second run finds them. */
#pragma once

#include "tools/mcctl/query.h"

/* An item that a client wrote. */
#define MARK_NONE 0

/* A copy that has been handed over: it no longer depends on its original. Every other mark names
 * the server that the copy follows. */
#define MARK_SETTLED 1

typedef uint16_t mark_t;

struct marks {
    char *path; /* NULL if the marks are in the CAS values */
    int fd;     /* -1 until the file exists */
    uint32_t serial;
};

/* The mark for copies of that server's items. */
mark_t mark_for_source(const struct server *source);

void marks_open(struct marks *marks, struct wire *target, const struct server_stats *stats);
void marks_close(struct marks *marks);

mark_t marks_lookup(const struct marks *marks, uint64_t cas);

/* Marking takes two steps: add flags to an `ms` request, and pass on the reply if it succeeds. */
void marks_put_flags(struct marks *marks, struct buf *request, mark_t mark);
void marks_note_reply(struct marks *marks, struct str reply, mark_t mark);

/* Marks an item that stays as it is. False if that takes a write to the server instead. */
bool marks_record(struct marks *marks, uint64_t cas, mark_t mark);
