#include "admin/prefix.h"

#include <inttypes.h>
#include <pthread.h>

#include "admin/audit.h"
#include "admin/job.h"
#include "admin/watch.h"
#include "base/list.h"

/* An orphan is a flush whose client has gone; the upkeep thread finishes it. No flush starts while
 * this many wait, which bounds their memory: at most one more for each connection can join them. */
#define ORPHANS_MAX 64

struct prefix_flush {
    struct job job;
    struct list_link link; /* among the orphans */
    struct cache_cursor cursor;
    struct str prefix;
    uint64_t deleted;
    bool quiet, finished;
    char bytes[];
};

/* The lock guards the list, not the flushes in it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list orphans;
static _Atomic unsigned orphan_count;

static bool is_doomed(void *context, const struct cache_item *item) {
    struct prefix_flush *flush = context;
    bool doomed = str_starts_with(item->key, flush->prefix);
    flush->deleted += doomed;
    return doomed;
}

static void walk_on(struct prefix_flush *flush, struct cache_ctx *ctx) {
    flush->finished = !cache_walk(ctx, &flush->cursor, is_doomed, flush);
    if (flush->finished)
        watch_flushed_prefix(ctx, flush->prefix);
}

static bool work_on_flush(struct job *job, struct session *session) {
    struct prefix_flush *flush = (struct prefix_flush *)job;
    for (int i = 0; i < WALKS_PER_STEP && !flush->finished; i++) {
        walk_on(flush, session->ctx);
        if (session->client.wait.reason == WAIT_DISK)
            break;
    }
    return !flush->finished;
}

static enum wait_reason step_flush(struct job *job, struct session *session) {
    const struct prefix_flush *flush = (struct prefix_flush *)job;
    if (work_on_flush(job, session))
        return session->client.wait.reason == WAIT_DISK ? WAIT_DISK : WAIT_TURN;
    if (flush->quiet)
        return WAIT_NONE;
    if (flush->deleted == 0 && flush->prefix.at[flush->prefix.len - 1] == '*')
        session_put(session, STR("CLIENT_ERROR no key begins so; a prefix is not a pattern, "
                                 "so leave the * out\r\n"));
    else
        buf_printf(&session->reply->bytes, "DELETED %" PRIu64 "\r\n", flush->deleted);
    return WAIT_NONE;
}

static void end_flush(struct job *job, struct session *session) {
    (void)session;
    struct prefix_flush *flush = (struct prefix_flush *)job;
    if (flush->finished) {
        free(flush);
        return;
    }
    pthread_mutex_lock(&lock);
    list_append(&orphans, &flush->link);
    orphan_count++;
    pthread_mutex_unlock(&lock);
}

bool flush_prefix_upkeep(struct cache_ctx *ctx) {
    if (orphan_count == 0)
        return false;
    pthread_mutex_lock(&lock);
    struct prefix_flush *flush = LIST_MEMBER(orphans.first, struct prefix_flush, link);
    pthread_mutex_unlock(&lock);
    cache_begin(ctx, NULL);
    walk_on(flush, ctx);
    if (flush->finished) {
        pthread_mutex_lock(&lock);
        list_remove(&orphans, &flush->link);
        orphan_count--;
        pthread_mutex_unlock(&lock);
        free(flush);
    }
    return true;
}

void flush_prefix_finish(struct cache_ctx *ctx) {
    while (flush_prefix_upkeep(ctx))
        continue;
}

static void start_flush(struct session *session, const struct request *request, struct str prefix) {
    struct prefix_flush *flush = job_start(session, request, sizeof *flush + prefix.len,
                                           (struct job){step_flush, end_flush, work_on_flush});
    if (!flush)
        return;
    flush->prefix = (struct str){memcpy(flush->bytes, prefix.at, prefix.len), prefix.len};
    flush->quiet = request->quiet;
    stat_inc(cache_stats(session->ctx), cmd_flush_prefix);
    audit_bytes(AUDIT_FLUSH_PREFIX, session, "flush_prefix prefix=", prefix);
}

void flush_prefix_refine_demand(struct request *request, struct demand *demand) {
    demand->key = request->args[0];
}

void flush_prefix_command(struct session *session, struct request *request) {
    if (!settings.flush_enabled) {
        audit_bytes(AUDIT_DENIAL, session, "denied flush_prefix key=", request->args[0]);
        answer(session, request, "CLIENT_ERROR flush_prefix not allowed");
    } else if (request->args[0].len > CACHE_KEY_MAX) {
        answer(session, request, BAD_FORMAT);
    } else if (orphan_count >= ORPHANS_MAX) { /* said under noreply too, as the keys stay */
        session_put(session, STR("SERVER_ERROR too many unfinished flushes\r\n"));
    } else {
        start_flush(session, request, request->args[0]);
    }
}
