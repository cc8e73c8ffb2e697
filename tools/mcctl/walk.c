#include "tools/mcctl/dump.h"
#include "tools/mcctl/mirror.h"
#include "tools/mcctl/options.h"

#define PAUSES_PER_SECOND 50 /* under --rate */

/* Finishes the queued work, then follows changes: once, or for as long as --rate demands. */
static void pause_walk(struct mirror *mirror) {
    for (struct node *node = mirror->job.nodes; node < mirror->job.end; node++)
        node_drain(node);
    batches_run(&mirror->job);
    if (options.rate) /* Time lost earlier is made up for by one pause at most. */
        mirror->resume_at = MAX(mirror->resume_at + (double)mirror->work / (double)options.rate,
                                seconds_now() - 1.0 / PAUSES_PER_SECOND);
    mirror->work = 0;
    do
        follow_step(&mirror->follower, mirror->resume_at - seconds_now());
    while (seconds_now() < mirror->resume_at && !job_is_interrupted(&mirror->job));
}

static void count_item(struct mirror *mirror, bool is_work) {
    uint64_t most_work = options.rate ? howmany(options.rate, PAUSES_PER_SECOND) : BATCH_KEYS;
    mirror->work += is_work;
    if (++mirror->listed % BATCH_KEYS == 0 || mirror->work == most_work) {
        pause_walk(mirror);
        show_progress(mirror->activity, mirror->listed, mirror->expected);
    }
}

static void begin_walk(struct mirror *mirror, const char *activity, uint64_t expected) {
    mirror->activity = activity;
    mirror->listed = 0;
    mirror->expected = expected;
    mirror->resume_at = seconds_now();
}

void walk_pool(struct mirror *mirror, const struct server_list *pool, const char *activity,
               visit_fn *visit) {
    struct job *job = &mirror->job;
    uint64_t expected = 0;
    for (struct node *node = job->nodes; node < job->end; node++)
        if (servers_find(pool, node->server->name) >= 0)
            expected += query_stats(&node->wire).curr_items;
    begin_walk(mirror, activity, expected);

    for (struct node *node = job->nodes; node < job->end && !job_is_interrupted(job); node++) {
        if (servers_find(pool, node->server->name) < 0)
            continue;
        struct dump *dump = dump_open(&node->wire);
        for (struct listed item; !job_is_interrupted(job) && dump_next(dump, &item);)
            count_item(mirror, visit(mirror, node, &item));
        dump_close(dump);
        pause_walk(mirror);
    }
}

void walk_ledger(struct mirror *mirror, struct node *node, visit_fn *visit) {
    begin_walk(mirror, "rechecking", node->ledger.previous.keys);
    for (struct listed item;
         !job_is_interrupted(&mirror->job) && ledger_next(&node->ledger, &item);)
        count_item(mirror, visit(mirror, node, &item));
    pause_walk(mirror);
}
