/* Any thread writes an event's line once, and copies it to the queue of each watcher that wants
 * it. The watcher's job, on its own worker, takes the whole queue and sends it. */
#include "admin/watch.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>

#include "admin/auth.h"
#include "admin/job.h"
#include "base/clock.h"
#include "base/encode.h"
#include "base/list.h"

/* Each costs memory for its backlog, and a copy of every line. */
#define WATCHERS_MAX 32

/* Whoever follows `changes` has to start over after a lost line, and one burst of pipelined writes
 * outruns watcher_logbuf_size. So it may exceed that, while all watchers hold less than this. */
#define SHARED_BACKLOG (8 * MB)

/* A stream is a set of the engine's kinds of event, and of this one of our own. */
#define EVENT_CONNECTION (1U << 30)
#define EVENT_COMPACTION (EVENT_COMPACT_START | EVENT_COMPACT_END)

static const struct {
    const char *name;
    unsigned kinds;
} streams[] = {
    {"fetchers", EVENT_LOOKUP},
    {"mutations", EVENT_STORE},
    {"evictions", EVENT_EVICT | EVENT_FLASH_WRITE},
    {"deletions", EVENT_DELETE},
    {"connevents", EVENT_CONNECTION},
    {"changes", EVENT_CHANGE | EVENT_FLUSH},
    {"sysevents", EVENT_COMPACTION},
    /* Stock accepts these; they tell of parts that we do not have. */
    {"rawcmds", 0},
    {"proxyreqs", 0},
    {"proxyevents", 0},
    {"proxyuser", 0},
};

struct watcher {
    struct job job;
    struct buf taken; /* lines on their way out, which only the job touches */
    size_t sent;      /* bytes of them */

    /* Under the lock. */
    struct list_link link;
    struct waker *sleeper; /* its client's, while that waits for a line */
    const struct session *session;
    unsigned kinds;
    struct buf queue;
    size_t backlog;   /* bytes of events in `queue` and `taken` */
    uint64_t skipped; /* lines lost since the last in the queue */
};

/* It guards what follows, and is held only to copy a finished line; `watched` may be read without
 * it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list watchers;
static unsigned watcher_count;
static size_t total_backlog;
static _Atomic unsigned watched;
static uint64_t line_count;

/* Lines */

static void begin_line_about(struct buf *line, const char *type, struct str key) {
    buf_printf(line, "%s key=", type);
    percent_encode(line, key);
}

/* After one loss it takes no more, so that the notice of the loss stands where the gap is. */
static bool has_room(struct watcher *watcher, size_t length) {
    bool fits = watcher->queue.len + length <= (size_t)settings.watcher_logbuf_size ||
                (watcher->kinds & EVENT_CHANGE && total_backlog + length <= SHARED_BACKLOG);
    return fits && watcher->skipped == 0 && buf_reserve(&watcher->queue, length);
}

static void set_backlog(struct watcher *watcher, size_t bytes) {
    total_backlog = total_backlog - watcher->backlog + bytes;
    watcher->backlog = bytes;
}

/* The rights are looked up for each line, since a watcher that sleeps does not notice a reload. */
static bool may_hear(const struct watcher *watcher, unsigned kind, struct str key) {
    const struct rights *rights = auth_rights(watcher->session);
    if (kind & (EVENT_CONNECTION | EVENT_COMPACTION))
        return gate_allows(rights, &(struct demand){.access = ACCESS_ADMIN});
    return kind == EVENT_FLUSH ? rights_reach_into(rights, key) : rights_can_read(rights, key);
}

/* Queues a line, which begins with its type, for each watcher of that kind who may know of the key,
 * or of the flushed prefix. Frees the line. */
static void publish(struct cache_ctx *ctx, unsigned kind, struct str key, struct buf *line) {
    char start[64 + U64_DIGITS];
    int64_t now = clock_wall_us();
    char *gid = start + snprintf(start, 64, "ts=%" PRId64 ".%06" PRId64 " gid=", now / 1000000,
                                 now % 1000000);
    buf_put(line, STR("\n"));

    pthread_mutex_lock(&lock);
    struct str head = {start,
                       (size_t)(str_copy(format_u64(gid, ++line_count), STR(" type=")) - start)};
    LIST_EACH (struct watcher, watcher, &watchers, link) {
        if (!(watcher->kinds & kind) || !may_hear(watcher, kind, key))
            continue;
        if (!line->failed && has_room(watcher, head.len + line->len)) {
            buf_put(&watcher->queue, head);
            buf_put(&watcher->queue, buf_str(line));
            set_backlog(watcher, watcher->backlog + head.len + line->len);
            stat_inc(cache_stats(ctx), log_watcher_sent);
        } else {
            watcher->skipped++;
            stat_inc(cache_stats(ctx), log_watcher_skipped);
        }
        if (watcher->sleeper)
            wake(watcher->sleeper);
        watcher->sleeper = NULL;
    }
    pthread_mutex_unlock(&lock);
    buf_free(line);
}

static void describe_lookup(struct buf *line, const struct cache_event *event) {
    static const char *const outcomes[] = {[LOOKUP_FOUND] = "found",
                                           [LOOKUP_ABSENT] = "not_found",
                                           [LOOKUP_EXPIRED] = "expired",
                                           [LOOKUP_FLUSHED] = "flushed"};
    const struct cache_item *item = event->item;
    begin_line_about(line, "item_get", event->key);
    buf_printf(line, " status=%s clsid=%u cfd=%d size=%" PRIu32, outcomes[event->lookup],
               item ? item->group : 0, event->client, item ? item->length : 0);
}

static void describe_store(struct buf *line, const struct cache_ctx *ctx,
                           const struct cache_event *event) {
    static const char *const outcomes[] = {[CACHE_OK] = "stored",
                                           [CACHE_NOT_FOUND] = "not_found",
                                           [CACHE_NOT_STORED] = "not_stored",
                                           [CACHE_EXISTS] = "exists",
                                           [CACHE_TOO_LARGE] = "too_large",
                                           [CACHE_NO_MEMORY] = "no_memory"};
    static const char *const commands[] = {[STORE_SET] = "set",
                                           [STORE_ADD] = "add",
                                           [STORE_REPLACE] = "replace",
                                           [STORE_APPEND] = "append",
                                           [STORE_PREPEND] = "prepend"};
    const struct store_req *store = event->store;
    const struct cache_item *item = event->status == CACHE_OK ? event->item : NULL;
    bool swaps = store->compare && !store_extends(store);
    begin_line_about(line, "item_store", event->key);
    buf_printf(line, " status=%s cmd=%s ttl=%" PRId64 " clsid=%u cfd=%d size=%zu",
               outcomes[event->status], swaps ? "cas" : commands[store->mode],
               item ? MAX(cache_ttl(ctx, item->expires), 0) : 0, event->group, event->client,
               store->value.len);
}

static void describe_eviction(struct buf *line, const struct cache_ctx *ctx, const char *type,
                              const struct cache_item *item) {
    begin_line_about(line, type, item->key);
    buf_printf(line, " fetch=%s ttl=%" PRId64 " la=%" PRIu32 " clsid=%u size=%" PRIu32,
               item->fetched ? "yes" : "no", cache_ttl(ctx, item->expires), item->idle, item->group,
               item->length);
}

static void on_event(struct cache_ctx *ctx, const struct cache_event *event) {
    struct buf line = {0};
    switch (event->kind) {
    case EVENT_LOOKUP:
        describe_lookup(&line, event);
        break;
    case EVENT_STORE:
        describe_store(&line, ctx, event);
        break;
    case EVENT_EVICT:
        describe_eviction(&line, ctx, "eviction", event->item);
        break;
    case EVENT_FLASH_WRITE:
        describe_eviction(&line, ctx, "extwrite", event->item);
        buf_put(&line, STR(" bucket=0"));
        break;
    case EVENT_COMPACT_START:
    case EVENT_COMPACT_END:
        buf_printf(&line, "compact_%s id=%" PRIu32,
                   event->kind == EVENT_COMPACT_START ? "start" : "end", event->flash_page);
        break;
    case EVENT_DELETE:
        if (event->status == CACHE_NOT_FOUND || event->status == CACHE_EXISTS || !event->item)
            return;
        begin_line_about(&line, "deleted", event->key);
        buf_printf(&line, " cmd=%s clsid=%u size=%" PRIu32,
                   event->delete->command ? event->delete->command : "delete", event->item->group,
                   event->item->length);
        break;
    case EVENT_FLUSH:
        buf_printf(&line, "flushed delay=%" PRId64, event->delay);
        break;
    default:
        begin_line_about(&line, "changed", event->key);
        if (event->delete)
            buf_put(&line, STR(" cmd=delete"));
    }
    publish(ctx, event->kind, event->kind == EVENT_FLUSH ? STR("") : event->key, &line);
}

bool watch_wants_connections(void) {
    return load_relaxed(&watched) & EVENT_CONNECTION;
}

void watch_connection(struct cache_ctx *ctx, int client, const char *transport, const char *host,
                      unsigned port, const char *close_reason) {
    struct buf line = {0};
    buf_printf(&line, "%s rip=%s rport=%u transport=%s", close_reason ? "conn_close" : "conn_new",
               host, port, transport);
    if (close_reason)
        buf_printf(&line, " reason=%s", close_reason);
    buf_printf(&line, " cfd=%d", client);
    publish(ctx, EVENT_CONNECTION, STR(""), &line);
}

void watch_flushed_prefix(struct cache_ctx *ctx, struct str prefix) {
    if (!(watched & EVENT_FLUSH))
        return;
    struct buf line = {0};
    buf_put(&line, STR("flushed_prefix prefix="));
    percent_encode(&line, prefix);
    publish(ctx, EVENT_FLUSH, prefix, &line);
}

/* Watchers */

/* Under the lock. */
static void observe_what_is_watched(void) {
    unsigned kinds = 0;
    LIST_EACH (struct watcher, watcher, &watchers, link)
        kinds |= watcher->kinds;
    watched = kinds;
    cache_observe(on_event, kinds & ~EVENT_CONNECTION);
}

/* If there is nothing to take, the next line will call `waker`. */
static void take_queue(struct watcher *watcher, struct waker *waker) {
    buf_free(&watcher->taken);
    watcher->sent = 0;
    pthread_mutex_lock(&lock);
    uint64_t skipped = watcher->skipped;
    watcher->taken = watcher->queue;
    watcher->queue = (struct buf){0};
    watcher->skipped = 0;
    watcher->sleeper = watcher->taken.len == 0 && skipped == 0 ? waker : NULL;
    set_backlog(watcher, watcher->taken.len);
    pthread_mutex_unlock(&lock);
    if (skipped > 0)
        buf_printf(&watcher->taken, "skipped=%" PRIu64 "\n", skipped);
}

static enum wait_reason step_watcher(struct job *job, struct session *session) {
    struct watcher *watcher = (struct watcher *)job;
    if (watcher->sent == watcher->taken.len)
        take_queue(watcher, session->client.waker);
    struct str lines = str_skip(buf_str(&watcher->taken), watcher->sent);
    lines.len = MIN(lines.len, session->reply_limit);
    session_put(session, lines);
    session->reply->bytes.failed |= watcher->taken.failed;
    watcher->sent += lines.len;
    return lines.len > 0 ? WAIT_TURN : WAIT_EVENTS;
}

static void end_watcher(struct job *job, struct session *session) {
    struct watcher *watcher = (struct watcher *)job;
    pthread_mutex_lock(&lock);
    list_remove(&watchers, &watcher->link);
    watcher_count--;
    set_backlog(watcher, 0);
    observe_what_is_watched();
    pthread_mutex_unlock(&lock);
    stat_add(cache_stats(session->ctx), log_watchers, -(uint64_t)1);
    buf_free(&watcher->queue);
    buf_free(&watcher->taken);
    free(watcher);
}

static void add_watcher(struct session *session, const struct request *request, unsigned kinds) {
    struct watcher *watcher = job_start(session, request, sizeof *watcher,
                                        (struct job){.step = step_watcher, .end = end_watcher});
    if (!watcher)
        return;
    watcher->session = session;
    watcher->kinds = kinds;
    list_append(&watchers, &watcher->link);
    watcher_count++;
    observe_what_is_watched();
    stat_inc(cache_stats(session->ctx), log_watchers);
    answer(session, request, "OK");
}

static bool parse_streams(const struct request *request, unsigned *kinds) {
    *kinds = request->arg_count == 0 ? EVENT_LOOKUP : 0;
    for (unsigned arg = 0; arg < request->arg_count; arg++) {
        size_t i = 0;
        while (!str_is(request->args[arg], streams[i].name)) {
            if (++i == COUNT_OF(streams))
                return false;
        }
        *kinds |= streams[i].kinds;
    }
    return true;
}

void watch_refine_demand(struct request *request, struct demand *demand) {
    unsigned kinds;
    if (!parse_streams(request, &kinds) || !(kinds & EVENT_CONNECTION))
        demand->access = ACCESS_REPORT;
}

void watch_command(struct session *session, struct request *request) {
    unsigned kinds;
    pthread_mutex_lock(&lock);
    if (!settings.watch_enabled)
        answer(session, request, "CLIENT_ERROR watch commands not allowed");
    else if (!parse_streams(request, &kinds))
        answer(session, request, "ERROR");
    else if (watcher_count == WATCHERS_MAX)
        answer(session, request, "WATCHER_TOO_MANY log watcher limit reached");
    else if (!refused_in_pipeline(session, "watch"))
        add_watcher(session, request, kinds);
    pthread_mutex_unlock(&lock);
}
