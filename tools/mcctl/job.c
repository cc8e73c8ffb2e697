#include "tools/mcctl/job.h"

#include <stdlib.h>

#include "tools/mcctl/console.h"
#include "tools/mcctl/options.h"

static void add_node(struct job *job, const struct server *server) {
    struct node *node = &job->nodes[job->node_count++];
    node->server = server;
    node->from_index = servers_find(&job->from, server->name);
    node->to_index = servers_find(&job->to, server->name);
    node_open(node);
    /* Under two names, a server would have its only copy of a key deleted as the old one. */
    for (struct node *other = job->nodes; other < node; other++)
        if (node_is_same_server(other, node))
            die("%s and %s are the same server", other->server->name, server->name);
}

void job_open(struct job *job, struct server_list from, struct server_list to,
              const char *placement) {
    *job = (struct job){.from = from, .to = to};
    job->old_placement = placement_new(placement, &job->from);
    job->new_placement = placement_new(placement, &job->to);
    if (options.replicas > 0 && !placement_has_replicas(job->new_placement))
        die("--replicas is for libmemcached's placements; %s has none", placement);
    if (options.replicas >= to.count)
        die("--replicas %d needs %d servers or more in --to", (int)options.replicas,
            (int)options.replicas + 1);

    job->nodes = allocated(calloc(from.count + to.count, sizeof(*job->nodes)));
    for (size_t i = 0; i < from.count; i++)
        add_node(job, &from.at[i]);
    for (size_t i = 0; i < to.count; i++)
        if (servers_find(&from, to.at[i].name) < 0)
            add_node(job, &to.at[i]);
    job->end = job->nodes + job->node_count;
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

static bool is_home(int index, uint32_t first, size_t count) {
    if (index < 0)
        return false;
    size_t steps = (size_t)index + ((uint32_t)index < first ? count : 0) - first;
    return steps <= options.replicas;
}

bool job_is_old_home(const struct job *job, struct route route, const struct node *node) {
    return is_home(node->from_index, route.from, job->from.count);
}

bool job_is_new_home(const struct job *job, struct route route, const struct node *node) {
    return is_home(node->to_index, route.to, job->to.count);
}

bool job_is_source(const struct job *job, struct route route, const struct node *node) {
    return job_is_old_home(job, route, node) &&
           (options.replicas > 0 || !job_is_new_home(job, route, node));
}

bool job_is_target(const struct job *job, struct route route, const struct node *node) {
    return job_is_new_home(job, route, node) &&
           (options.replicas > 0 || !job_is_old_home(job, route, node));
}

struct node *job_source_of(const struct job *job, struct route route, mark_t mark) {
    for (size_t step = 0; step <= options.replicas; step++) {
        struct node *source = &job->nodes[(route.from + step) % job->from.count];
        if (source->mark == mark)
            return source;
    }
    return NULL;
}
