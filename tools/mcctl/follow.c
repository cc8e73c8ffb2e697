#include "tools/mcctl/follow.h"

#include <math.h>
#include <stdlib.h>

#include "tools/mcctl/console.h"

#define CHECK_SECONDS 0.1

/* Of one server in one step. This bounds its queue of changed keys, and the echoes of our own
 * writes that a target must hold until the next step. */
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
        .batches = allocated(calloc(job->node_count, sizeof(struct batch *))),
        .feeds = allocated(calloc(job->node_count, sizeof(struct pollfd))),
    };
    for (struct node *node = job->nodes; node < job->end; node++) {
        follower->batches[node - job->nodes] = batch_new(job, node, CAUSE_CHANGE);
        if (is_live && (node->from_index >= 0 || node->stats.is_quickslab))
            feed_open(&node->feed, node->server, &node->stats);
        warn_of_blind_spots(node);
    }
}

void follow_stop(struct follower *follower) {
    for (struct node *node = follower->job->nodes; node < follower->job->end; node++) {
        feed_close(&node->feed);
        batch_free(follower->batches[node - follower->job->nodes]);
    }
    free(follower->batches);
    free(follower->feeds);
    *follower = (struct follower){0};
}

static void on_key_event(struct job *job, struct node *node, const struct event *event) {
    struct route route = job_route(job, event->key);
    if (job_is_source(job, route, node)) {
        char length = (char)event->key.len;
        buf_put(&node->changed, (struct str){&length, 1});
        buf_put(&node->changed, event->key);
    }
    /* The original's stores include mcctl's own, and CAS protects them anyway. */
    if (job_is_target(job, route, node) && event->type != EVENT_STORED) {
        guard_claim(&node->guard, event->key);
        if (event->type == EVENT_DELETED ||
            guard_add_is_unconfirmed(&node->guard, event->key, node->feed.barriers_heard))
            batch_withdraw(job, node, event->key);
    }
}

/* Any of the node's keys may have changed. */
static void on_sweeping_event(struct follower *follower, struct node *node,
                              const struct event *event) {
    const char *what = event->type == EVENT_LOST ? "dropped some changes" : "was flushed";
    if (event->type == EVENT_FLUSHED)
        node->flush_at = seconds_now() + (double)event->delay;
    if (node->from_index >= 0 || (event->type != EVENT_LOST && !follower->job->may_be_switched)) {
        if (!follower->needs_pass)
            tell_user("%s %s; repairing.", node->server->name, what);
        follower->needs_pass = true;
    }
    if (node->to_index >= 0 && node->feed.kind == FEED_EVERYTHING &&
        follower->job->may_be_switched && !node->guard.is_closed) {
        warn_user("%s %s, so no more items are added there. If no client uses the targets yet, "
                  "stop mcctl with SIGHUP and run it again.",
                  node->server->name, what);
        node->guard.is_closed = true;
    }
}

/* Returns whether there were any events. */
static bool read_feed(struct follower *follower, struct node *node) {
    struct event event;
    size_t count = 0;
    for (; count < MAX_EVENTS && feed_next(&node->feed, &event); count++) {
        if (event.key.len > 0)
            on_key_event(follower->job, node, &event);
        else
            on_sweeping_event(follower, node, &event);
    }
    return count > 0;
}

static void copy_changes(struct follower *follower, struct node *source) {
    struct batch *batch = follower->batches[source - follower->job->nodes];
    if (source->changed.failed)
        die("out of memory");
    for (struct str rest = buf_str(&source->changed); rest.len > 0;) {
        struct str key = {rest.at + 1, (uint8_t)rest.at[0]};
        batch_add(batch, key, job_route(follower->job, key));
        rest = str_skip(rest, 1 + key.len);
    }
    batch_run(batch);
    source->changed.len = 0;
}

/* Also notices a server that has gone, and keeps each connection from falling idle. */
static void check_nodes(struct follower *follower) {
    for (struct node *node = follower->job->nodes; node < follower->job->end; node++) {
        if (node->feed.kind == FEED_NONE)
            wire_ask(&node->wire, "mn");
        feed_check(&node->feed, &node->wire);
    }
    follower->check_at = seconds_now() + CHECK_SECONDS;
}

/* Reads all feeds first, so that no add is made in ignorance of a delete that has arrived. */
static bool apply_events(struct follower *follower) {
    bool had_events = false;
    for (struct node *node = follower->job->nodes; node < follower->job->end; node++)
        had_events |= read_feed(follower, node);
    for (struct node *node = follower->job->nodes; node < follower->job->end; node++)
        copy_changes(follower, node);
    return had_events;
}

static void await_events(struct follower *follower, double seconds) {
    struct job *job = follower->job;
    for (struct node *node = job->nodes; node < job->end; node++)
        follower->feeds[node - job->nodes] = (struct pollfd){
            .fd = node->feed.kind == FEED_NONE ? -1 : node->feed.wire.fd, .events = POLLIN};
    poll(follower->feeds, job->node_count, (int)ceil(MIN(seconds, CHECK_SECONDS) * 1000));
}

void follow_step(struct follower *follower, double seconds) {
    if (seconds_now() >= follower->check_at)
        check_nodes(follower);
    if (!apply_events(follower) && seconds > 0) {
        await_events(follower, seconds);
        apply_events(follower);
    }
}

void follow_catch_up(struct follower *follower) {
    /* Twice, since another thread's line can trail the first barrier. */
    for (int round = 0; round < 2; round++) {
        check_nodes(follower);
        apply_events(follower);
        for (struct node *node = follower->job->nodes; node < follower->job->end; node++)
            for (uint64_t sent = node->feed.barriers_sent; node->feed.barriers_heard < sent;)
                follow_step(follower, CHECK_SECONDS);
    }
}

bool follow_is_partial(const struct follower *follower) {
    for (struct node *node = follower->job->nodes; node < follower->job->end; node++)
        if (node->feed.kind != FEED_NONE && node->feed.kind != FEED_EVERYTHING)
            return true;
    return false;
}
