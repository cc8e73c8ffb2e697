/* mirror.c: the copy and rebalance commands.
 *
 * They go through these steps:
 *
 *     survey -> pass, while following -> "Caught up" -> follow -> signal -> catch up -> hand over
 *                 ^-- changes missed, or a restart -------'
 *
 * and keep these promises:
 *  1. Nothing changes until the placement has been checked against the pool's keys (survey.h).
 *  2. What a client wrote to a target is never overwritten. Copies are marked (marks.h), and every
 *     write is an add, or names the CAS value of a marked item (batch.h).
 *  3. What a client deleted on a target stays deleted (guard.h). An add that crossed the delete is
 *     taken back as soon as the delete is reported.
 *  4. What a client deleted on a source is deleted on the target, whoever wrote it there.
 *  5. No copy outlasts a change at its source by more than the time to report it. The feeds are
 *     opened before any value is read, and a value is read after the change that calls for it,
 *     so each read is either current or followed by another.
 *  6. Where changes were missed, or a source cannot report them, a pass compares everything.
 *  7. All progress is kept in the marks, so a second run is just another pass.
 * When in doubt a copy is removed or not made: a miss is always a correct answer. */
#include "tools/mcctl/mirror.h"

#include <inttypes.h>
#include <stdlib.h>

#include "tools/mcctl/json.h"
#include "tools/mcctl/options.h"
#include "tools/mcctl/survey.h"

/* Passes that look for unreported changes rest this long, plus this many times their own length. */
#define REST_SECONDS 0.1
#define REST_FACTOR 3

static void announce_caught_up(struct job *job) {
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
    while (!job_is_interrupted(&mirror->job)) {
        owes_notice |= follower->needs_pass;
        if (!owes_notice && !(follow_is_partial(follower) && seconds_now() >= pass_at)) {
            follow_step(follower, 1);
            continue;
        }
        double began_at = seconds_now();
        run_pass(mirror);
        pass_at = seconds_now() + REST_SECONDS + REST_FACTOR * (seconds_now() - began_at);
        follow_catch_up(follower);
        if (owes_notice && !follower->needs_pass && !job_is_interrupted(&mirror->job)) {
            announce_caught_up(&mirror->job);
            has_caught_up = true;
            owes_notice = false;
        }
    }
    return has_caught_up;
}

/* Returns whether the targets were left complete and current. */
static bool fill_targets(struct mirror *mirror) {
    struct follower *follower = &mirror->follower;
    if (!options.once) {
        if (!follow_until_signal(mirror))
            return false;
        mirror->job.signals_heeded = 1;
        follow_catch_up(follower);
    }
    /* With no client left on the sources, one whole pass leaves nothing to miss. */
    follower->needs_pass |= options.once || follow_is_partial(follower);
    while (follower->needs_pass && !job_is_interrupted(&mirror->job)) {
        run_pass(mirror);
        follow_catch_up(follower);
    }
    return !job_is_interrupted(&mirror->job);
}

static void write_json(const struct mirror *mirror, bool is_complete, bool has_deleted) {
    const struct job *job = &mirror->job;
    json_open_object(NULL);
    json_bool("complete", is_complete);
    json_count("copied", job->copied);
    json_count("taken_back", job->removed);
    json_count("refused", job->refused);
    json_count("outages", mirror->follower.outages);
    if (mirror->is_move) {
        scheme_write_json(job->scheme);
        json_count("misplaced", mirror->misplaced);
        json_bool("originals_deleted", has_deleted);
    }
    json_close();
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

static int run_mirror(struct server_list from, struct server_list to, bool is_move) {
    struct mirror mirror = {.is_move = is_move};
    struct job *job = &mirror.job;
    job_open(job, from, to);
    /* A copy has one server on each side, so any rule will do. */
    struct survey survey =
        is_move ? survey_pool(&job->from, &job->to) : (struct survey){.scheme.rule = rule_at(0)};
    job_begin(job, &survey.scheme);
    follow_start(&mirror.follower, job, !options.once);

    bool is_filled = fill_targets(&mirror);
    bool has_deleted = is_filled && is_move && hand_over(&mirror, survey.is_confirmed);
    bool is_complete = is_filled && !job_is_interrupted(job);
    if (options.json)
        write_json(&mirror, is_complete, has_deleted);
    int status = report_outcome(job, is_complete);

    follow_stop(&mirror.follower);
    batches_free(job);
    job_close(job);
    str_list_free(&survey.scheme.prefixes);
    return status;
}

int run_rebalance(void) {
    survey_check_options(&options.to);
    return run_mirror(options.from, options.to, true);
}

int run_copy(void) {
    /* Static, as lists of servers are never freed. */
    static struct server_list source, target;
    source = servers_parse(options.operands[0]);
    target = servers_parse(options.operands[1]);
    if (source.count > 1 || target.count > 1)
        die("copy takes one server on each side; rebalance takes lists");
    if (servers_find(&source, target.at->name) >= 0)
        die("%s is both source and target", target.at->name);
    return run_mirror(source, target, false);
}
