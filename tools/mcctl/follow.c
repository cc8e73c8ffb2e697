#include "tools/mcctl/follow.h"

#include <math.h>
#include <stdlib.h>

#include "tools/mcctl/options.h"

#define CHECK_SECONDS 0.1
#define RECONNECT_SECONDS 0.02

/* The most events that one step takes from one server. This bounds the queue of changed keys, and
 * the number of mcctl's own writes that a target has to report before it is read again. */
#define MAX_EVENTS 4096

static void warn_of_blind_spots(const struct node *node) {
    if (node->feed.kind == FEED_NONE || node->feed.kind == FEED_EVERYTHING)
        return;
    const char *deletes = node->feed.kind == FEED_STORES ? "delete" : "binary delete";
    warn_user("%s cannot report %s, incr, decr, touch, invalidation or flush_all. Repeated passes "
              "find those changes; until then a copy can be stale.",
              node->server->name, deletes);
    if (node->to_index >= 0)
        warn_user("a key that a client deletes on %s can come back if another client still "
                  "writes it to the old pool.",
                  node->server->name);
}

void follow_start(struct follower *follower, struct job *job, bool is_live) {
    *follower = (struct follower){
        .job = job,
        .feeds = allocated(calloc(job->node_count, sizeof(struct pollfd))),
        .is_live = is_live,
    };
    for (struct node *node = job->nodes; node < job->end && is_live; node++) {
        node_subscribe(node);
        warn_of_blind_spots(node);
    }
}

void follow_unsubscribe(struct follower *follower) {
    follower->is_live = false;
    for (struct node *node = follower->job->nodes; node < follower->job->end; node++)
        feed_close(&node->feed);
}

void follow_stop(struct follower *follower) {
    follow_unsubscribe(follower);
    free(follower->feeds);
}

/* Events */

static void on_key_event(struct job *job, struct node *node, const struct event *event) {
    struct route route = job_route(job, event->key);
    if (job_is_source(job, route, node)) {
        struct buf *queue = event->is_delete ? &node->deleted : &node->changed;
        char length = (char)event->key.len;
        buf_put(queue, (struct str){&length, 1});
        buf_put(queue, event->key);
        if (event->type == EVENT_STORED)
            ledger_record(&node->ledger, &(struct listed){.key = event->key});
    }
    /* The original memcached reports mcctl's stores and the clients' alike. They can be ignored,
     * since CAS protects a client's value. */
    if (job_is_target(job, route, node) && event->type != EVENT_STORED) {
        guard_claim(&node->guard, event->key);
        if (event->type == EVENT_DELETED ||
            guard_add_is_unconfirmed(&node->guard, event->key, node->feed.barriers_heard))
            batch_withdraw(job, node, event->key);
    }
}

/* A flush, or a gap in the feed: any of the node's keys may have changed. */
static void on_server_event(struct follower *follower, struct node *node,
                            const struct event *event) {
    bool may_be_switched = follower->job->may_be_switched;
    bool is_flush = event->type != EVENT_LOST;
    const char *what = is_flush ? "was flushed" : "dropped some changes";
    if (event->type == EVENT_FLUSHED)
        node->flush_at = seconds_now() + (double)event->delay;
    if (is_flush && event->delay == 0 && node->from_index >= 0 && may_be_switched)
        str_list_add(&node->flushed, event->key);
    node->has_lost_items = false;
    node->needs_repair = true;

    if (node->from_index >= 0 || (is_flush && !may_be_switched)) {
        if (!follower->needs_pass)
            tell_user("%s %s; repairing.", node->server->name, what);
        follower->needs_pass = true;
    }
    if (node->to_index >= 0 && node->feed.kind == FEED_EVERYTHING && may_be_switched)
        job_close_guard(node, what);
}

/* Returns whether there were any events. */
static bool read_feeds(struct follower *follower) {
    bool had_events = false;
    for (struct node *node = follower->job->nodes; node < follower->job->end; node++) {
        struct event event;
        for (size_t count = 0; count < MAX_EVENTS && feed_next(&node->feed, &event); count++) {
            if (event.type < EVENT_FLUSHED)
                on_key_event(follower->job, node, &event);
            else
                on_server_event(follower, node, &event);
            had_events = true;
        }
    }
    return had_events;
}

static void await_events(struct follower *follower, double seconds) {
    struct job *job = follower->job;
    for (struct node *node = job->nodes; node < job->end; node++) {
        bool is_open = node->feed.kind != FEED_NONE && !node_problem(node);
        follower->feeds[node - job->nodes] =
            (struct pollfd){.fd = is_open ? node->feed.wire.fd : -1, .events = POLLIN};
    }
    poll(follower->feeds, job->node_count, (int)ceil(MIN(seconds, CHECK_SECONDS) * 1000));
}

static bool is_any_down(const struct job *job) {
    for (const struct node *node = job->nodes; node < job->end; node++)
        if (node_problem(node))
            return true;
    return false;
}

static void batch_queued_keys(struct job *job, struct node *source, const struct buf *queue,
                              enum batch_cause cause) {
    if (queue->failed)
        die("out of memory");
    for (struct str rest = buf_str(queue); rest.len > 0;) {
        struct str key = {rest.at + 1, (uint8_t)rest.at[0]};
        batch_add(job, source, cause, key, job_route(job, key));
        rest = str_skip(rest, 1 + key.len);
    }
}

/* Reads all feeds first, so that no add is made in ignorance of a delete that has arrived.
 * Returns whether there were any events. */
static bool apply_events(struct follower *follower) {
    struct job *job = follower->job;
    bool had_events = read_feeds(follower);
    for (struct node *node = job->nodes; node < job->end; node++) {
        batch_queued_keys(job, node, &node->deleted, CAUSE_DELETE);
        batch_queued_keys(job, node, &node->changed, CAUSE_CHANGE);
    }
    batches_run(job);
    /* The pass after an outage finds the changes again, but not the deletes of clients' items. */
    bool keeps_deletes = is_any_down(job);
    for (struct node *node = job->nodes; node < job->end; node++) {
        node->changed.len = 0;
        if (!keeps_deletes)
            node->deleted.len = 0;
    }
    return had_events;
}

/* Outages */

/* A restarted server counts from zero, so its counters show whether the new feed missed a delete.
 */
static void on_comeback(struct follower *follower, struct node *node, enum comeback comeback) {
    static const char *const news[] = {[RECONNECTED] = "is back",
                                       [RESTARTED_WARM] = "has restarted with its items",
                                       [RESTARTED_EMPTY] = "has restarted empty"};
    bool missed_deletes = comeback == RECONNECTED || stats_removals(&node->stats) > 0;
    tell_user("%s %s; repairing.", node->server->name, news[comeback]);
    node->down_since = 0;

    node->has_lost_items = !missed_deletes && !node->needs_repair &&
                           (comeback == RESTARTED_EMPTY || node->has_lost_items);
    node->removals_compared = 0;
    if (comeback == RESTARTED_EMPTY && node->from_index >= 0) {
        ledger_close(&node->ledger);
        tell_user(node->has_lost_items ? "The copies of what it lost are kept."
                                       : "Clients may have deleted unknown keys there, so the "
                                         "copies of what it lost are removed.");
    }
    /* If clients were using a target, their last deletes may have gone down with it. */
    if (node->to_index >= 0 && follower->job->may_be_switched && follower->is_live &&
        (missed_deletes || guard_has_claims(&node->guard)))
        job_close_guard(node, "may have lost its report of a delete");
}

static void try_to_reconnect(struct follower *follower, struct node *node) {
    if (node->down_since == 0) {
        warn_user("%s: %s. Waiting up to %g s for it to come back.", node->server->name,
                  node_problem(node), options.wait);
        node->down_since = seconds_now();
        node->needs_repair |= node->feed.has_gap || node->feed.removals > node->removals_compared;
        follower->outages++;
    }
    enum comeback comeback = node_reconnect(node, follower->is_live);
    if (comeback != STILL_DOWN)
        on_comeback(follower, node, comeback);
    else if (seconds_now() - node->down_since > options.wait)
        die("%s: %s. Gave up after %g s; see --wait.", node->server->name, node_problem(node),
            options.wait);
}

/* Returns when every node is up, or false after a signal. The feeds are read meanwhile: first what
 * a broken one had delivered, and then the others, whose servers would drop lines if left alone. */
static bool outlast_outage(struct follower *follower) {
    struct job *job = follower->job;
    while (is_any_down(job)) {
        follower->needs_pass = true;
        double retry_at = seconds_now() + RECONNECT_SECONDS;
        do {
            if (!read_feeds(follower))
                await_events(follower, fmax(retry_at - seconds_now(), 0));
            for (struct node *node = job->nodes; node < job->end; node++)
                node->changed.len = 0;
        } while (seconds_now() < retry_at);
        if (job_is_interrupted(job))
            return false;
        for (struct node *node = job->nodes; node < job->end; node++)
            if (node_problem(node))
                try_to_reconnect(follower, node);
    }
    return true;
}

/* Steps */

/* Sends each server a request. That finds gaps in the feeds and servers that have gone, and keeps
 * the connections from being closed as idle. */
static void check_nodes(struct follower *follower) {
    for (struct node *node = follower->job->nodes; node < follower->job->end; node++) {
        if (node->feed.kind != FEED_NONE)
            feed_check(&node->feed, &node->wire);
        else if (follower->is_live)
            job_check_removals(follower->job, node);
        else
            wire_ask(&node->wire, "mn");
    }
    follower->check_at = seconds_now() + CHECK_SECONDS;
}

bool follow_step(struct follower *follower, double seconds) {
    if (seconds_now() >= follower->check_at)
        check_nodes(follower);
    if (!apply_events(follower) && seconds > 0 && !is_any_down(follower->job)) {
        await_events(follower, seconds);
        apply_events(follower);
    }
    return outlast_outage(follower);
}

void follow_catch_up(struct follower *follower) {
    /* A server's threads report independently, so a change can be reported just after a barrier
     * that was sent later. A second barrier covers that. */
    for (int round = 0; round < 2; round++) {
        check_nodes(follower);
        if (!follow_step(follower, 0))
            return;
        for (struct node *node = follower->job->nodes; node < follower->job->end; node++)
            for (uint64_t sent = node->feed.barriers_sent; node->feed.barriers_heard < sent;)
                if (!follow_step(follower, CHECK_SECONDS))
                    return;
    }
}

bool follow_is_partial(const struct follower *follower) {
    for (struct node *node = follower->job->nodes; node < follower->job->end; node++)
        if (node->feed.kind != FEED_NONE && node->feed.kind != FEED_EVERYTHING)
            return true;
    return false;
}
