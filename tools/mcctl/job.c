#include "tools/mcctl/job.h"

#include <signal.h>
#include <stdlib.h>

#include "tools/mcctl/options.h"

static volatile sig_atomic_t signals;

static void add_node(struct job *job, const struct server *server) {
    struct node *node = &job->nodes[job->node_count++];
    node->server = server;
    node->from_index = servers_find(&job->from, server->name);
    node->to_index = servers_find(&job->to, server->name);
    node->guard.is_closed = options.switched;
    node_open(node);
}

static bool shares_its_pid(const struct job *job, const struct node *node) {
    for (const struct node *other = job->nodes; other < job->end; other++)
        if (other != node && other->stats.pid == node->stats.pid)
            return true;
    return false;
}

/* Under two names, a server would have its only copy of a key deleted as the old one. Equal process
 * ids are common among containers, so each suspect is asked to add the same item. If it has that
 * item already, its flags say under which name it was added. */
static void refuse_aliases(struct job *job) {
    char key[32];
    snprintf(key, sizeof(key), "mcctl:probe:%08x", random_number());
    const struct node *first = NULL;
    const struct node *second = NULL;
    for (struct node *node = job->nodes; node < job->end; node++) {
        size_t index = (size_t)(node - job->nodes);
        if (!shares_its_pid(job, node) ||
            !str_eq(wire_ask(&node->wire, "ms %s 0 ME T60 F%zu\r\n", key, index), STR("NS")))
            continue;
        meta_request_item(&node->wire, str_of(key));
        size_t adder = meta_read_item(&node->wire).flags;
        first = &job->nodes[MIN(adder, index)];
        second = node;
    }
    for (struct node *node = job->nodes; node < job->end; node++)
        if (shares_its_pid(job, node))
            wire_ask(&node->wire, "md %s", key);
    if (second)
        die("%s and %s are the same server", first->server->name, second->server->name);
}

void job_open(struct job *job, struct server_list from, struct server_list to) {
    *job = (struct job){.from = from, .to = to};
    job->nodes = allocated(calloc(from.count + to.count, sizeof(*job->nodes)));
    for (size_t i = 0; i < from.count; i++)
        add_node(job, &from.at[i]);
    for (size_t i = 0; i < to.count; i++)
        if (servers_find(&from, to.at[i].name) < 0)
            add_node(job, &to.at[i]);
    job->end = job->nodes + job->node_count;
    refuse_aliases(job);
}

static void count_signal(int number) {
    (void)number;
    signals++;
}

void job_begin(struct job *job, const struct scheme *scheme) {
    job->scheme = scheme;
    job->old_placement = placement_new(scheme, &job->from);
    job->new_placement = placement_new(scheme, &job->to);
    signal(SIGINT, count_signal);
    signal(SIGTERM, count_signal);
}

bool job_is_interrupted(const struct job *job) {
    return signals > job->signals_heeded;
}

void job_close_guard(struct node *target, const char *cause) {
    if (!target->guard.is_closed)
        warn_user("%s %s, so no more items are added there. If no client uses the targets yet, "
                  "stop mcctl with SIGHUP and run it again.",
                  target->server->name, cause);
    target->guard.is_closed = true;
}

void job_check_removals(const struct job *job, struct node *target) {
    if (node_had_removals(target) && job->may_be_switched)
        job_close_guard(target, "cannot say which keys clients delete");
}

void job_close(struct job *job) {
    for (struct node *node = job->nodes; node < job->end; node++)
        node_close(node);
    free(job->nodes);
    placement_free(job->old_placement);
    placement_free(job->new_placement);
}

struct route job_route(const struct job *job, struct str key) {
    return (struct route){(uint32_t)placement_locate(job->old_placement, key),
                          (uint32_t)placement_locate(job->new_placement, key)};
}

bool job_is_old_home(const struct job *job, struct route route, const struct node *node) {
    return placement_holds(job->old_placement, route.from, node->from_index, options.replicas);
}

bool job_is_new_home(const struct job *job, struct route route, const struct node *node) {
    return placement_holds(job->new_placement, route.to, node->to_index, options.replicas);
}

bool job_is_source(const struct job *job, struct route route, const struct node *node) {
    return job_is_old_home(job, route, node) &&
           (options.replicas > 0 || !job_is_new_home(job, route, node));
}

bool job_is_target(const struct job *job, struct route route, const struct node *node) {
    return job_is_new_home(job, route, node) &&
           (options.replicas > 0 || !job_is_old_home(job, route, node));
}

bool job_is_misplaced(const struct job *job, struct route route, const struct node *node,
                      uint64_t cas) {
    return !job_is_old_home(job, route, node) && !job_is_new_home(job, route, node) &&
           !mark_is_leftover(marks_lookup(&node->marks, cas), &job->from, &job->to);
}

struct node *job_followed_source(const struct job *job, struct route route,
                                 const struct node *target, uint64_t cas) {
    mark_t mark = marks_lookup(&target->marks, cas);
    for (size_t step = 0; step <= options.replicas; step++) {
        struct node *source = &job->nodes[(route.from + step) % job->from.count];
        if (source->mark == mark && source != target)
            return source;
    }
    return NULL;
}
