#include "admin/timing.h"

#include "admin/latency.h"
#include "admin/slowlog.h"
#include "base/clock.h"
#include "request.h"

/* How many commands a thread times without sampling: steadily, and at once after a pause. */
#define EXACT_PER_MS 16
#define EXACT_BURST 256
#define SAMPLE_BITS 6
#define SAMPLE_INTERVAL (1U << SAMPLE_BITS)

static _Thread_local struct {
    uint64_t spent; /* of an allowance that grows by EXACT_PER_MS with each tick of the clock */
    uint64_t random;
} sampler;

/* The weight is chosen before the turn's commands are known, which keeps the estimates unbiased. */
static unsigned choose_weight(uint64_t now_ms) {
    uint64_t allowance = now_ms * EXACT_PER_MS;
    if (sampler.spent < allowance) {
        sampler.spent = MAX(sampler.spent, allowance - EXACT_BURST);
        return 1;
    }
    sampler.random = sampler.random * 6364136223846793005U + 1; /* Knuth's MMIX multiplier */
    return sampler.random >> (64 - SAMPLE_BITS) == 0 ? SAMPLE_INTERVAL : 0;
}

void timing_begin_turn(struct session *session) {
    struct timing *timing = &session->timing;
    bool enabled = load_relaxed(&settings.command_timing);
    timing->weight = enabled ? choose_weight(cache_now_ms(session->ctx)) : 0;
    if (!timing->waited_for)
        timing->since_ns = timing->weight > 0 ? clock_ns() : 0;
}

static void note_wait(struct timing *timing, const char *what) {
    if (!settings.command_timing)
        return;
    timing->waited_for = what;
    if (timing->since_ns == 0)
        timing->since_ns = clock_ns();
}

void timing_end_turn(struct session *session, enum wait_reason reason) {
    if (session->job)
        return;
    switch (reason) {
    case WAIT_NONE:
    case WAIT_INPUT:
    case WAIT_OUTPUT:
    case WAIT_TURN:
    case WAIT_EVENTS:
        if (session->decoder.key_list && !session->timing.waited_for)
            note_wait(&session->timing, "client");
        break;
    case WAIT_BUFFER:
        note_wait(&session->timing, "buffer");
        break;
    case WAIT_MEMORY:
        note_wait(&session->timing, "memory");
        break;
    case WAIT_DISK:
        note_wait(&session->timing, "flash");
        break;
    case WAIT_LOGIN:
        note_wait(&session->timing, "login");
        break;
    }
}

static void record(struct session *session, struct command_label label) {
    struct timing *timing = &session->timing;
    struct stats *stats = cache_stats(session->ctx);
    uint64_t now = clock_ns();
    uint64_t ns = now - timing->since_ns;
    latency_count(stats, label.kind, ns, timing->waited_for ? 1 : timing->weight);
    sampler.spent += timing->weight == 1;
    if (ns / 1000 >= (uint64_t)settings.slow_time) {
        stat_inc(stats, slow_commands);
        slowlog_add(session, &(struct slow_command){
                                 .name = label.name,
                                 .reason = timing->waited_for ? timing->waited_for : "none",
                                 .key = label.key,
                                 .ns = ns});
    }
    timing->waited_for = NULL;
    timing->since_ns = timing->weight > 0 ? now : 0;
}

void timing_end_command(struct session *session, const struct request *request) {
    if (!session->job)
        record(session, session->protocol->label(request));
}

void timing_begin_job(struct session *session, const struct request *request) {
    session->timing.job_name = session->protocol->label(request).name;
    note_wait(&session->timing, "walk");
}

void timing_end_job(struct session *session) {
    if (session->timing.since_ns != 0)
        record(session, (struct command_label){session->timing.job_name, KIND_OTHER, STR("")});
}
