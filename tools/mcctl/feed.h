/* feed.h: the changes that clients make on a server, read from its `watch` stream.
 *
 * The stream does not say who made a change, but it keeps the order of each connection's commands.
 * So mcctl queues its own writes, and a line that matches the oldest of them is dropped as an echo.
 *
 * A barrier is a delete of a key that nobody uses. When its echo arrives, everything that happened
 * before it has been reported. */
#pragma once

#include "tools/mcctl/query.h"

/* What a server can report. */
enum feed_kind {
    FEED_NONE,
    FEED_STORES,             /* the original's `watch mutations` */
    FEED_STORES_AND_DELETES, /* and, in newer versions, text deletes that found an item */
    FEED_EVERYTHING,         /* quickslab's `watch changes` */
};

enum event_type {
    EVENT_CHANGED, /* `key` may have changed in any way */
    EVENT_STORED,
    EVENT_DELETED,
    EVENT_FLUSHED, /* any number of keys are gone, or will be after `delay` seconds */
    EVENT_FLUSHED_PREFIX,
    EVENT_LOST, /* changes were missed; the feed goes on from now */
};

struct event {
    enum event_type type;
    struct str key; /* or the prefix that was flushed */
    bool is_delete; /* any attempt to delete, empty or invalidate the item */
    uint64_t delay;
};

struct feed {
    enum feed_kind kind;
    struct wire wire;
    struct buf echoes;   /* hashes of the keys that mcctl wrote, oldest first */
    size_t echoes_heard; /* bytes of `echoes` that are done with */
    uint64_t barriers_sent;
    uint64_t barriers_heard;
    uint64_t lines_dropped; /* the original's count of them, when last read */
    uint64_t removals;      /* and its count of deletes and flushes */
    bool has_gap;
    char barrier_key[32];
    char key[MAX_KEY];
};

/* Dies if the server refuses to be watched. If the connection breaks, now or later, feed->wire has
 * failed, and the feed is silent until it has been closed and opened again. */
void feed_open(struct feed *feed, const struct server *server, const struct server_stats *stats);

/* Does nothing to a zeroed feed, and neither do the functions below. */
void feed_close(struct feed *feed);

/* Never waits; false if nothing has arrived. The event lasts until the next call. */
bool feed_next(struct feed *feed, struct event *event);

/* To be called for each of mcctl's own writes, in order, before the feed is read again. */
void feed_expect_echo(struct feed *feed, struct str key, bool deleted_an_item);

/* Makes sure that a gap will be noticed: sends a barrier, or reads the original's counters.
 * `commands` is the connection that mcctl writes on, with no reply outstanding. */
void feed_check(struct feed *feed, struct wire *commands);
