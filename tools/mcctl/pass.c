/* pass.c: one comparison of the two pools. It walks the targets, to find copies whose originals
 * have gone, and then the sources, to find items whose copies are missing or out of date. */
#include <inttypes.h>

#include "tools/mcctl/mirror.h"
#include "tools/mcctl/options.h"

/* Counted by the pass in hand. */
static struct findings {
    uint64_t misplaced_on_sources;
    uint64_t misplaced_on_targets;
    uint64_t clients_items; /* where a copy would go */
} findings;

static bool was_flushed(const struct node *source, struct str key) {
    for (size_t i = 0; i < source->purging.count; i++)
        if (str_starts_with(key, source->purging.at[i]))
            return true;
    return false;
}

static bool check_target_item(struct mirror *mirror, struct node *node, const struct listed *item) {
    struct job *job = &mirror->job;
    struct route route = job_route(job, item->key);
    findings.misplaced_on_targets += job_is_misplaced(job, route, node, item->cas);
    if (!job_is_target(job, route, node))
        return false;
    node->is_blank = false;
    struct node *source = job_followed_source(job, route, node, item->cas);
    if (source) {
        batch_add(job, source, CAUSE_PASS, item->key, route);
        return true;
    }
    if (job_is_old_home(job, route, node))
        return false;

    source = &job->nodes[route.from];
    if (was_flushed(source, item->key)) {
        batch_add(job, source, CAUSE_DELETE, item->key, route);
        return true;
    }
    mark_t mark = marks_lookup(&node->marks, item->cas);
    findings.clients_items += mark == MARK_NONE;
    /* Any other mark was left by an earlier rebalance, and nobody has kept the item current. */
    bool is_abandoned = mirror->is_move && mark != MARK_NONE && mark != MARK_SETTLED;
    if (is_abandoned)
        batch_withdraw(job, node, item->key);
    return is_abandoned;
}

static bool copy_source_item(struct mirror *mirror, struct node *node, const struct listed *item) {
    struct job *job = &mirror->job;
    struct route route = job_route(job, item->key);
    findings.misplaced_on_sources += job_is_misplaced(job, route, node, item->cas);
    if (!job_is_source(job, route, node) ||
        (mirror->is_move && marks_lookup(&node->marks, item->cas) == MARK_RETIRED))
        return false;
    ledger_record(&node->ledger, item);
    batch_add(job, node, CAUSE_PASS, item->key, route);
    return true;
}

/* An item that has merely expired leaves a switched client's newer value alone. */
static bool recheck_item(struct mirror *mirror, struct node *node, const struct listed *item) {
    if (item->expires != 0 && item->expires <= stats_server_time(&node->stats) + 1)
        return false;
    batch_add(&mirror->job, node, CAUSE_RECHECK, item->key, job_route(&mirror->job, item->key));
    return true;
}

static uint64_t count_removals(struct node *node) {
    struct server_stats stats = query_stats(&node->wire);
    return stats_removals(&stats);
}

/* What a pass that was cut short had yet to do with flushes and the ledger passes to this one. */
static void prepare_source(struct node *node, bool resumes) {
    if (!resumes)
        str_list_free(&node->purging);
    for (size_t i = 0; i < node->flushed.count; i++)
        str_list_add(&node->purging, node->flushed.at[i]);
    str_list_free(&node->flushed);
    if (node->feed.kind == FEED_EVERYTHING)
        return;
    uint64_t removals = count_removals(node);
    if (node->has_lost_items && removals > 0) {
        tell_user("%s cannot say which keys clients delete, so the copies of what it lost in its "
                  "restart are removed.",
                  node->server->name);
        node->has_lost_items = false;
    }
    /* With replicas, a key that one server lacks is one to be refilled. */
    if (node->feed.kind != FEED_NONE && options.replicas == 0 &&
        !(resumes && ledger_is_open(&node->ledger)))
        ledger_begin_page(&node->ledger, removals);
}

static void report_first_pass(const struct mirror *mirror) {
    if (findings.clients_items > 0)
        warn_user("%" PRIu64 " items on the targets count as clients' writes, and stay as they "
                  "are. If they are left from an earlier pool, they may be stale.",
                  findings.clients_items);
    if (findings.misplaced_on_sources > 0)
        warn_user("%" PRIu64 " of %" PRIu64 " items are not where --from and --placement put "
                  "them, and are not copied.",
                  findings.misplaced_on_sources, mirror->listed);
}

void run_pass(struct mirror *mirror) {
    struct job *job = &mirror->job;
    bool is_first = mirror->passes++ == 0;
    uint64_t outages = mirror->follower.outages;
    findings = (struct findings){0};
    mirror->follower.needs_pass = false;
    for (struct node *node = job->nodes; node < job->end; node++) {
        node->is_blank = is_first;
        if (node->from_index >= 0)
            prepare_source(node, mirror->was_cut_short);
    }

    walk_pool(mirror, &job->to, "checking", check_target_item);
    walk_pool(mirror, &job->from, "copying", copy_source_item);
    mirror->misplaced = MAX(mirror->misplaced, findings.misplaced_on_sources);
    if (is_first)
        mirror->misplaced_on_targets = findings.misplaced_on_targets;
    if (is_first && !job_is_interrupted(job))
        report_first_pass(mirror);

    for (struct node *node = job->nodes; node < job->end; node++)
        if (node->ledger.previous.keys > 0 &&
            count_removals(node) != node->ledger.previous.removals)
            walk_ledger(mirror, node, recheck_item);
    mirror->was_cut_short = job_is_interrupted(job) || mirror->follower.outages > outages;
    mirror->follower.needs_pass |= mirror->was_cut_short;
    for (struct node *node = job->nodes; node < job->end && !mirror->follower.needs_pass; node++) {
        node->needs_repair = false;
        node->removals_compared = node->ledger.current.removals;
    }
}
