/* handover.c: the end of a rebalance, once all clients use the new list.
 *
 * The originals of the moved items would be read again, out of date, if the pool shrank back, so
 * they are deleted. If the placement is in doubt, some client may still look for them, and they are
 * only marked as retired. Either way the copies are settled first: a later pass would otherwise
 * take the missing originals for deletes. */
#include "tools/mcctl/mirror.h"
#include "tools/mcctl/options.h"

static uint64_t misplaced_on_targets;

static bool settle_copy(struct mirror *mirror, struct node *node, const struct listed *item) {
    struct job *job = &mirror->job;
    struct route route = job_route(job, item->key);
    misplaced_on_targets += job_is_misplaced(job, route, node, item->cas);
    if (!job_is_target(job, route, node) || !job_followed_source(job, route, node, item->cas))
        return false;
    node_change_mark(node, item->key, item->cas, MARK_SETTLED);
    return true;
}

static bool discard_original(struct mirror *mirror, struct node *node, const struct listed *item) {
    struct job *job = &mirror->job;
    struct route route = job_route(job, item->key);
    if (job_is_new_home(job, route, node) || !meta_can_address(item->key) ||
        !(job_is_old_home(job, route, node) || options.misplaced == MISPLACED_DELETE))
        return false;
    node_discard(node, item->key);
    return true;
}

static bool retire_original(struct mirror *mirror, struct node *node, const struct listed *item) {
    struct job *job = &mirror->job;
    struct route route = job_route(job, item->key);
    if (job_is_new_home(job, route, node) || !job_is_old_home(job, route, node))
        return false;
    batch_add(job, node, CAUSE_RETIRE, item->key, route);
    return true;
}

/* Walks a pool, and again for as long as a server went down during the walk. */
static void walk_to_the_end(struct mirror *mirror, const struct server_list *pool,
                            const char *activity, visit_fn *visit) {
    do {
        mirror->follower.needs_pass = false;
        misplaced_on_targets = 0;
        walk_pool(mirror, pool, activity, visit);
        follow_catch_up(&mirror->follower);
    } while (mirror->follower.needs_pass && !job_is_interrupted(&mirror->job));
}

bool hand_over(struct mirror *mirror, bool is_confirmed) {
    follow_unsubscribe(&mirror->follower); /* The changes from here on are not to be copied. */
    walk_to_the_end(mirror, &mirror->job.to, "settling", settle_copy);
    if (job_is_interrupted(&mirror->job))
        return false;

    /* What the switched clients have written is the last and best test of the placement. */
    bool has_misplaced =
        mirror->misplaced > 0 || misplaced_on_targets > mirror->misplaced_on_targets;
    bool deletes = options.misplaced == MISPLACED_REFUSE ? is_confirmed && !has_misplaced
                                                         : options.misplaced == MISPLACED_DELETE;
    if (deletes)
        tell_user("Removing moved items from their old servers.");
    else if (options.misplaced == MISPLACED_REFUSE)
        warn_user("moved items stay on their old servers too, because %s. If the placement is "
                  "right, a run with --once --switched --misplaced delete removes them.",
                  has_misplaced
                      ? "some items are misplaced"
                      : "the old pool has too few servers or keys to confirm the placement");
    walk_to_the_end(mirror, &mirror->job.from, deletes ? "removing" : "retiring",
                    deletes ? discard_original : retire_original);
    return deletes;
}
