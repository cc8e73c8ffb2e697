#include "tools/mcctl/feed.h"

#include <stdlib.h>
#include <xxhash.h>

#include "base/encode.h"
#include "tools/mcctl/login.h"

/* A stream that is this far behind counts as broken. That also bounds the queue of echoes. */
#define MAX_BARRIERS_UNHEARD 50

static const char *const streams[] = {
    [FEED_STORES] = "mutations",
    [FEED_STORES_AND_DELETES] = "mutations deletions",
    [FEED_EVERYTHING] = "changes",
};

static void subscribe(struct feed *feed, const struct server *server) {
    login_open(&feed->wire, server, WIRE_MAY_BREAK);
    struct str reply = wire_ask(&feed->wire, "watch %s", streams[feed->kind]);
    if (feed->kind == FEED_STORES_AND_DELETES && str_eq(reply, STR("ERROR"))) {
        feed->kind = FEED_STORES;
        reply = wire_ask(&feed->wire, "watch %s", streams[feed->kind]);
    }
    if (!str_eq(reply, STR("OK")))
        wire_fail(&feed->wire, "cannot follow its changes (%s); --once copies an idle server",
                  printable(reply));
    feed->wire.mode = WIRE_MAY_FAIL; /* A mangled stream is started again, and is no error. */
    feed->echoes.len = feed->echoes_heard = 0;
    feed->barriers_heard = feed->barriers_sent;
    feed->has_gap = false;
    snprintf(feed->barrier_key, sizeof(feed->barrier_key), "mcctl:barrier:%08x", random_number());
}

static uint64_t lines_dropped(const struct server_stats *stats) {
    return stats->log_worker_dropped + stats->log_watcher_skipped;
}

void feed_open(struct feed *feed, const struct server *server, const struct server_stats *stats) {
    *feed = (struct feed){.kind = stats->is_quickslab ? FEED_EVERYTHING : FEED_STORES_AND_DELETES,
                          .barriers_sent = feed->barriers_sent,
                          .lines_dropped = lines_dropped(stats)};
    subscribe(feed, server);
}

void feed_close(struct feed *feed) {
    wire_close(&feed->wire);
    buf_free(&feed->echoes);
    feed->kind = FEED_NONE;
}

void feed_expect_echo(struct feed *feed, struct str key, bool deleted_an_item) {
    if (feed->kind == FEED_EVERYTHING ||
        (feed->kind == FEED_STORES_AND_DELETES && deleted_an_item)) {
        uint64_t hash = XXH3_64bits(key.at, key.len);
        buf_put(&feed->echoes, (struct str){(const char *)&hash, sizeof(hash)});
        feed->has_gap |= feed->echoes.failed;
    }
}

static void drop_oldest_echo(struct feed *feed) {
    feed->echoes_heard += sizeof(uint64_t);
    if (feed->echoes_heard * 2 >= feed->echoes.len) {
        buf_consume(&feed->echoes, feed->echoes_heard);
        feed->echoes_heard = 0;
    }
}

/* Takes the oldest echo if it is for `key`. */
static bool take_echo(struct feed *feed, struct str key) {
    if (feed->echoes.len == 0)
        return false;
    uint64_t hash = XXH3_64bits(key.at, key.len);
    if (memcmp(feed->echoes.data + feed->echoes_heard, &hash, sizeof(hash)) != 0)
        return false;
    drop_oldest_echo(feed);
    return true;
}

static bool is_echo(struct feed *feed, struct str key) {
    if (!str_eq(key, str_of(feed->barrier_key)))
        return take_echo(feed, key);
    while (feed->echoes.len > 0 && !take_echo(feed, key))
        drop_oldest_echo(feed);
    feed->barriers_heard++;
    return true;
}

/* False for a line that is of no interest. */
static bool parse_event(struct feed *feed, struct str line, struct event *event) {
    static const char *const names[] = {
        [EVENT_CHANGED] = "changed",
        [EVENT_STORED] = "item_store",
        [EVENT_DELETED] = "deleted",
        [EVENT_FLUSHED] = "flushed",
        [EVENT_FLUSHED_PREFIX] = "flushed_prefix",
    };
    struct str name = line_field(line, STR(" type="));
    *event = (struct event){0};
    while (event->type < EVENT_LOST && !str_eq(name, str_of(names[event->type])))
        event->type++;
    if (event->type == EVENT_LOST) {
        feed->has_gap = true; /* `skipped=`, or a line that a gap has mangled */
        return false;
    }
    bool is_flush = event->type == EVENT_FLUSHED || event->type == EVENT_FLUSHED_PREFIX;
    struct str encoded = line_field(line, is_flush ? STR(" prefix=") : STR(" key="));
    ssize_t length = percent_decode(encoded, feed->key, MAX_KEY);
    event->key = (struct str){feed->key, (size_t)MAX(length, 0)};
    if (is_flush) {
        str_to_u64(line_field(line, STR(" delay=")), &event->delay);
        return true;
    }
    event->is_delete =
        event->type == EVENT_DELETED || str_eq(line_field(line, STR(" cmd=")), STR("delete"));
    return length > 0 && (event->type == EVENT_STORED || !is_echo(feed, event->key));
}

bool feed_next(struct feed *feed, struct event *event) {
    if (feed->kind == FEED_NONE)
        return false;
    for (struct str line; !feed->has_gap && wire_try_line(&feed->wire, &line);)
        if (parse_event(feed, line, event))
            return true;
    if (!feed->has_gap || wire_failed(&feed->wire))
        return false;

    /* Echoes can no longer be matched, so start a new stream. */
    const struct server *server = feed->wire.server;
    wire_close(&feed->wire);
    subscribe(feed, server);
    *event = (struct event){.type = EVENT_LOST};
    return true;
}

void feed_check(struct feed *feed, struct wire *commands) {
    if (feed->kind == FEED_EVERYTHING) {
        wire_ask(commands, "md %s", feed->barrier_key);
        feed_expect_echo(feed, str_of(feed->barrier_key), false);
        feed->has_gap |= ++feed->barriers_sent - feed->barriers_heard > MAX_BARRIERS_UNHEARD;
    } else if (feed->kind != FEED_NONE) {
        struct server_stats stats = query_stats(commands);
        if (wire_failed(commands))
            return;
        feed->has_gap |= lines_dropped(&stats) != feed->lines_dropped;
        feed->lines_dropped = lines_dropped(&stats);
        feed->removals = stats_removals(&stats);
    }
}
