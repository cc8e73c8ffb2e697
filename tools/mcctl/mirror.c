/* mirror.c: the copy and rebalance commands.
 *
 * Guarantees
 *  1. What a client wrote to a target is never overwritten or deleted. Copies are marked
 *     (marks.h), and every write is an add, or names the CAS value of a marked item (batch.h).
 *  2. What a client deleted on a target stays deleted (guard.h). An add that crossed the delete is
 *     taken back as soon as the delete is reported.
 *  3. No copy outlasts a change at its source by more than the time to report it. The feeds are
 *     opened before any value is read, and a value is read after the change that calls for it,
 *     so each read is either current or followed by another.
 *  4. Where changes were missed, or a source cannot report them, a pass compares everything.
 *  5. All progress is kept in the marks, so a second run is just another pass.
 *  6. A rebalance ends by deleting moved items from their old homes, where a pool that shrinks
 *     back would find them. It first settles the copies, or a later pass would take the missing
 *     originals for deletes.
 * When in doubt a copy is removed or not made: a miss is always a correct answer.
 *
 * Course
 *     pass, while following -> "Caught up" -> follow -> signal -> catch up -> hand over
 *       ^--------- changes missed -------------'
 */
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>

#include "tools/mcctl/console.h"
#include "tools/mcctl/dump.h"
#include "tools/mcctl/follow.h"
#include "tools/mcctl/options.h"

/* Passes that look for unreported changes rest this long, plus this many times their own length. */
#define REST_SECONDS 0.1
#define REST_FACTOR 3

#define STEPS_PER_SECOND 50 /* under --rate */

struct mirror {
    struct job job;
    struct follower follower;
    struct batch **batches; /* one for each node */
    bool is_move;           /* a rebalance, which removes the originals in the end */
    unsigned passes;
    int signals_heeded;

    /* Of the walk in hand. */
    uint64_t listed;
    uint64_t expected;
    double resume_at;

    /* Reported after the first pass. */
    uint64_t strays; /* items that are at home in neither pool */
    uint64_t kept;   /* clients' items where a copy would go */
};

/* Deals with one item of a walk. Returns whether that counts against --rate. */
typedef bool visit_fn(struct mirror *, struct node *, struct listed);

static volatile sig_atomic_t signals;

static void count_signal(int number) {
    (void)number;
    signals++;
}

static bool is_interrupted(const struct mirror *mirror) {
    return signals > mirror->signals_heeded;
}

/* Finishes the queued `work`, then follows changes: once, or for as long as --rate demands. */
static void take_turns(struct mirror *mirror, uint64_t work) {
    for (struct node *node = mirror->job.nodes; node < mirror->job.end; node++) {
        node_drain(node);
        batch_run(mirror->batches[node - mirror->job.nodes]);
    }
    if (options.rate) /* Time lost earlier is made up for by one step at most. */
        mirror->resume_at = MAX(mirror->resume_at + (double)work / (double)options.rate,
                                seconds_now() - 1.0 / STEPS_PER_SECOND);
    do
        follow_step(&mirror->follower, mirror->resume_at - seconds_now());
    while (seconds_now() < mirror->resume_at && !is_interrupted(mirror));
}

static void walk_node(struct mirror *mirror, struct node *node, const char *what, visit_fn *visit) {
    uint64_t step = options.rate ? howmany(options.rate, STEPS_PER_SECOND) : BATCH_KEYS;
    uint64_t work = 0;
    struct dump *dump = dump_open(node->server);
    for (struct listed item; !is_interrupted(mirror) && dump_next(dump, &item);) {
        work += visit(mirror, node, item);
        if (++mirror->listed % BATCH_KEYS == 0 || work == step) {
            take_turns(mirror, work);
            show_progress(what, mirror->listed, mirror->expected);
            work = 0;
        }
    }
    dump_close(dump);
    take_turns(mirror, work);
}

/* Visits every item on the servers of one pool. */
static void walk(struct mirror *mirror, const struct server_list *pool, const char *what,
                 visit_fn *visit) {
    mirror->listed = mirror->expected = 0;
    mirror->resume_at = seconds_now();
    for (struct node *node = mirror->job.nodes; node < mirror->job.end; node++)
        if (servers_find(pool, node->server->name) >= 0)
            mirror->expected += query_stats(&node->wire).curr_items;
    for (struct node *node = mirror->job.nodes; node < mirror->job.end; node++)
        if (servers_find(pool, node->server->name) >= 0 && !is_interrupted(mirror))
            walk_node(mirror, node, what, visit);
}

/* The source that an item on a target is a copy of, or NULL. */
static struct node *followed_source(struct job *job, struct node *node, struct route route,
                                    uint64_t cas) {
    struct node *source = job_source_of(job, route, marks_lookup(&node->marks, cas));
    return source == node ? NULL : source;
}

/* Finds the copies whose originals have gone, which the source's own list cannot show. */
static bool check_copy(struct mirror *mirror, struct node *node, struct listed item) {
    struct job *job = &mirror->job;
    struct route route = job_route(job, item.key);
    if (!job_is_target(job, route, node))
        return false;
    node->is_blank = false;
    struct node *source = followed_source(job, node, route, item.cas);
    if (source) {
        batch_add(mirror->batches[source - job->nodes], item.key, route);
        return true;
    }
    if (job_is_old_home(job, route, node))
        return false;
    mark_t mark = marks_lookup(&node->marks, item.cas);
    mirror->kept += mark == MARK_NONE;
    /* Left by a rebalance of other pools that never finished. Nobody has kept it current. */
    bool is_abandoned = mirror->is_move && mark != MARK_NONE && mark != MARK_SETTLED;
    if (is_abandoned)
        batch_withdraw(job, node, item.key);
    return is_abandoned;
}

static bool copy_item(struct mirror *mirror, struct node *node, struct listed item) {
    struct job *job = &mirror->job;
    struct route route = job_route(job, item.key);
    mirror->strays += !job_is_old_home(job, route, node) && !job_is_new_home(job, route, node);
    if (!job_is_source(job, route, node))
        return false;
    batch_add(mirror->batches[node - job->nodes], item.key, route);
    return true;
}

static bool settle_copy(struct mirror *mirror, struct node *node, struct listed item) {
    struct route route = job_route(&mirror->job, item.key);
    if (!job_is_target(&mirror->job, route, node) ||
        !followed_source(&mirror->job, node, route, item.cas))
        return false;
    node_settle(node, item.key, item.cas);
    return true;
}

static bool discard_original(struct mirror *mirror, struct node *node, struct listed item) {
    struct route route = job_route(&mirror->job, item.key);
    if (!job_is_old_home(&mirror->job, route, node) || job_is_new_home(&mirror->job, route, node) ||
        !node_can_address(item.key))
        return false;
    node_discard(node, item.key);
    return true;
}

static void report_findings(const struct mirror *mirror) {
    if (mirror->kept > 0)
        warn_user("%" PRIu64
                  " items on the targets count as clients' writes, and stay as they are. "
                  "If they are left from an earlier pool, they may be stale.",
                  mirror->kept);
    if (mirror->strays > 0)
        warn_user("%" PRIu64 " of %" PRIu64 " items are not where --from and --placement put "
                  "them, and are left alone. Do the clients use the same names and order?",
                  mirror->strays, mirror->listed);
}

static void run_pass(struct mirror *mirror) {
    bool is_first = mirror->passes++ == 0;
    mirror->follower.needs_pass = false;
    for (struct node *node = mirror->job.nodes; node < mirror->job.end; node++)
        node->is_blank = is_first;
    walk(mirror, &mirror->job.to, "checking", check_copy);
    walk(mirror, &mirror->job.from, "copying", copy_item);
    if (is_interrupted(mirror))
        mirror->follower.needs_pass = true;
    else if (is_first)
        report_findings(mirror);
}

static void announce_caught_up(struct mirror *mirror) {
    struct job *job = &mirror->job;
    if (!job->may_be_switched)
        for (struct node *node = job->nodes; node < job->end; node++)
            node_had_removals(node); /* Only those from now on matter. */
    job->may_be_switched = true;
    tell_user("Caught up after %" PRIu64 " copies: clients can be switched. When all of them "
              "have been, stop mcctl with Ctrl-C or SIGTERM.",
              job->copied);
}

/* Returns whether the targets had caught up by the time of the signal. */
static bool follow_until_signal(struct mirror *mirror) {
    struct follower *follower = &mirror->follower;
    bool has_caught_up = false;
    bool owes_notice = true;
    double pass_at = 0;
    while (!is_interrupted(mirror)) {
        owes_notice |= follower->needs_pass;
        if (!owes_notice && !(follow_is_partial(follower) && seconds_now() >= pass_at)) {
            follow_step(follower, 1);
            continue;
        }
        double began_at = seconds_now();
        run_pass(mirror);
        pass_at = seconds_now() + REST_SECONDS + REST_FACTOR * (seconds_now() - began_at);
        follow_catch_up(follower);
        if (owes_notice && !follower->needs_pass && !is_interrupted(mirror)) {
            announce_caught_up(mirror);
            has_caught_up = true;
            owes_notice = false;
        }
    }
    return has_caught_up;
}

/* Returns whether the targets were left complete and current. */
static bool fill_targets(struct mirror *mirror) {
    if (options.once) {
        run_pass(mirror);
        return !is_interrupted(mirror);
    }
    if (!follow_until_signal(mirror))
        return false;
    mirror->signals_heeded = 1;
    follow_catch_up(&mirror->follower);
    /* With the clients gone from the sources, one pass leaves nothing to miss. */
    if (mirror->follower.needs_pass || follow_is_partial(&mirror->follower)) {
        run_pass(mirror);
        follow_catch_up(&mirror->follower);
    }
    return !is_interrupted(mirror);
}

static bool hand_over(struct mirror *mirror) {
    for (struct node *node = mirror->job.nodes; node < mirror->job.end; node++)
        feed_close(&node->feed); /* These deletes must not be followed. */
    tell_user("Removing moved items from their old servers.");
    walk(mirror, &mirror->job.to, "settling", settle_copy);
    walk(mirror, &mirror->job.from, "removing", discard_original);
    return !is_interrupted(mirror);
}

static int report_outcome(const struct job *job, bool is_complete) {
    if (!is_complete) {
        warn_user("interrupted. Run the same command again to finish; add --switched if clients "
                  "already use the targets.");
        return EXIT_FAILURE;
    }
    tell_user("Done: %" PRIu64 " copies made, %" PRIu64 " taken back.", job->copied, job->removed);
    if (job->refused == 0)
        return EXIT_SUCCESS;
    warn_user("%" PRIu64 " copies could not be made: too large for the target, no memory there, "
              "or a binary key too long for the meta protocol.",
              job->refused);
    return EXIT_FAILURE;
}

static int run_mirror(struct server_list from, struct server_list to, const char *placement,
                      bool is_move) {
    static struct mirror mirror;
    struct job *job = &mirror.job;
    mirror.is_move = is_move;
    job_open(job, from, to, placement);
    mirror.batches = allocated(calloc(job->node_count, sizeof(struct batch *)));
    for (struct node *node = job->nodes; node < job->end; node++) {
        mirror.batches[node - job->nodes] = batch_new(job, node, CAUSE_PASS);
        node->guard.is_closed = options.switched;
    }
    signal(SIGINT, count_signal);
    signal(SIGTERM, count_signal);

    follow_start(&mirror.follower, job, !options.once);
    int status = report_outcome(job, fill_targets(&mirror) && (!is_move || hand_over(&mirror)));
    follow_stop(&mirror.follower);

    for (size_t i = 0; i < job->node_count; i++)
        batch_free(mirror.batches[i]);
    free(mirror.batches);
    job_close(job);
    return status;
}

int run_rebalance(void) {
    return run_mirror(options.from, options.to, options.placement, true);
}

int run_copy(void) {
    struct server_list source = servers_parse(options.operands[0]);
    struct server_list target = servers_parse(options.operands[1]);
    if (source.count > 1 || target.count > 1)
        die("copy takes one server on each side; rebalance takes lists");
    if (servers_find(&source, target.at->name) >= 0)
        die("%s is both source and target", target.at->name);
    return run_mirror(source, target, "modula", false);
}
