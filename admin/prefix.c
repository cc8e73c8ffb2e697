#include "admin/prefix.h"

#include "admin/job.h"
#include "admin/watch.h"

struct sweep {
    struct job job;
    struct cache_cursor cursor;
    struct str prefix;
    uint64_t deleted;
    bool quiet, finished;
    char bytes[];
};

static bool is_doomed(void *context, const struct cache_item *item) {
    struct sweep *sweep = context;
    bool doomed = str_starts_with(item->key, sweep->prefix);
    sweep->deleted += doomed;
    return doomed;
}

static void sweep_on(struct sweep *sweep, struct cache_ctx *ctx) {
    for (int i = 0; i < WALKS_PER_STEP && !sweep->finished; i++)
        sweep->finished = !cache_walk(ctx, &sweep->cursor, is_doomed, sweep);
}

static enum job_state step_sweep(struct job *job, struct session *session) {
    struct sweep *sweep = (struct sweep *)job;
    sweep_on(sweep, session->ctx);
    if (!sweep->finished)
        return JOB_BUSY;
    if (!sweep->quiet) {
        session_put(session, STR("DELETED "));
        buf_put_u64(&session->reply->bytes, sweep->deleted);
        session_put(session, STR("\r\n"));
    }
    return JOB_DONE;
}

/* A busy job's connection neither reads nor writes, so a client that hangs up does not end it. Only
 * a failure to send earlier replies does, or the server's stop. The rest is then swept in one go,
 * since half a flush would leave stale keys that nobody knows of. */
static void end_sweep(struct job *job, struct session *session) {
    struct sweep *sweep = (struct sweep *)job;
    while (!sweep->finished)
        sweep_on(sweep, session->ctx);
    watch_flushed_prefix(session->ctx, sweep->prefix);
    free(sweep);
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
    else
        start_sweep(session, request, request->args[0]);
}
