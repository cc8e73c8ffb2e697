/* placement.h: the rules by which client libraries choose a key's server. */
#pragma once

#include "tools/mcctl/servers.h"

struct placement;

/* Borrows `servers`. Dies if no rule has that name. */
struct placement *placement_new(const char *name, const struct server_list *servers);
void placement_free(struct placement *placement);

/* The position in the list of the key's server. */
size_t placement_locate(const struct placement *placement, struct str key);

/* Whether the rule's clients can keep replicas, on the servers that follow in the list. */
bool placement_has_replicas(const struct placement *placement);

/* The names of all rules, separated by commas. */
const char *placement_names(void);
