#include "admin/prefix.h"

#include <pthread.h>
#include <sys/queue.h>

#include "admin/job.h"
#include "admin/watch.h"

/* No flush starts while this many orphans wait, so at most one more for each connection can join
 * them. */
#define ORPHANS_MAX 64

struct sweep {
    struct job job;
    STAILQ_ENTRY(sweep) link; /* among the orphans */
    struct cache_cursor cursor;
    struct str prefix;
    uint64_t deleted;
    bool quiet, finished;
    char bytes[];
};

/* The lock guards the list, not the sweeps in it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static STAILQ_HEAD(, sweep) orphans = STAILQ_HEAD_INITIALIZER(orphans);
static _Atomic unsigned orphan_count;

static bool is_doomed(void *context, const struct cache_item *item) {
    struct sweep *sweep = context;
    bool doomed = str_starts_with(item->key, sweep->prefix);
    sweep->deleted += doomed;
    return doomed;
}

static void sweep_on(struct sweep *sweep, struct cache_ctx *ctx, int walks) {
    for (int i = 0; i < walks && !sweep->finished; i++)
        sweep->finished = !cache_walk(ctx, &sweep->cursor, is_doomed, sweep);
    if (sweep->finished)
        watch_flushed_prefix(ctx, sweep->prefix);
}

static enum job_state step_sweep(struct job *job, struct session *session) {
    struct sweep *sweep = (struct sweep *)job;
    sweep_on(sweep, session->ctx, WALKS_PER_STEP);
    if (!sweep->finished)
        return JOB_BUSY;
    if (!sweep->quiet) {
        session_put(session, STR("DELETED "));
        buf_put_u64(&session->reply->bytes, sweep->deleted);
        session_put(session, STR("\r\n"));
    }
    return JOB_DONE;
}

static void end_sweep(struct job *job, struct session *session) {
    (void)session;
    struct sweep *sweep = (struct sweep *)job;
    if (sweep->finished) {
        free(sweep);
        return;
    }
    pthread_mutex_lock(&lock);
    STAILQ_INSERT_TAIL(&orphans, sweep, link);
    orphan_count++;
    pthread_mutex_unlock(&lock);
}

bool flush_prefix_upkeep(struct cache_ctx *ctx) {
    if (orphan_count == 0)
        return false;
    pthread_mutex_lock(&lock);
    struct sweep *sweep = STAILQ_FIRST(&orphans);
    pthread_mutex_unlock(&lock);
    cache_begin(ctx, -1);
    sweep_on(sweep, ctx, 1);
    if (sweep->finished) {
        pthread_mutex_lock(&lock);
        STAILQ_REMOVE_HEAD(&orphans, link);
        orphan_count--;
        pthread_mutex_unlock(&lock);
        free(sweep);
    }
    return true;
}

void flush_prefix_finish(struct cache_ctx *ctx) {
    while (flush_prefix_upkeep(ctx))
        continue;
}

static void start_sweep(struct session *session, const struct request *request, struct str prefix) {
    struct sweep *sweep = job_start(session, request, sizeof *sweep + prefix.len,
                                    (struct job){step_sweep, end_sweep});
    if (!sweep)
        return;
    sweep->prefix = (struct str){memcpy(sweep->bytes, prefix.at, prefix.len), prefix.len};
    sweep->quiet = request->quiet;
    stat_inc(cache_stats(session->ctx), cmd_flush_prefix);
}

void flush_prefix_command(struct session *session, struct request *request) {
    if (!settings.flush_enabled)
        answer(session, request, "CLIENT_ERROR flush_prefix not allowed");
    else if (request->args[0].len > CACHE_KEY_MAX)
        answer(session, request, BAD_FORMAT);
    else if (orphan_count >= ORPHANS_MAX) /* said under noreply too, as the keys stay */
        session_put(session, STR("SERVER_ERROR too many unfinished flushes\r\n"));
    else
        start_sweep(session, request, request->args[0]);
}
