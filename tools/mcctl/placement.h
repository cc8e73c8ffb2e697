/* placement.h: how client libraries choose a key's server.
 *
 * A rule is one library's algorithm. libmemcached can also put a prefix before each key, and leaves
 * it out of the hash; a scheme is a rule with the prefixes that are in use. A placement is a scheme
 * applied to one list of servers. */
#pragma once

#include "tools/mcctl/servers.h"
#include "tools/mcctl/util.h"

struct rule;

/* The rules in turn; NULL after the last. */
const struct rule *rule_at(size_t index);

/* Dies if no rule has that name. */
const struct rule *rule_named(const char *name);
const char *rule_name(const struct rule *rule);

/* The names of all rules, separated by commas. */
const char *rule_names(void);

/* Only libmemcached's clients have key prefixes and replicas. */
bool rule_is_libmemcached(const struct rule *rule);

/* Whether `rule` is `other` but for a detail that users are unlikely to know of. */
bool rule_is_variant_of(const struct rule *rule, const struct rule *other);

/* The most servers that the rule's own clients can take. */
size_t rule_client_limit(const struct rule *rule);

struct scheme {
    const struct rule *rule;
    struct str_list prefixes;
};

/* The length of the longest of the prefixes that the key starts with, or 0. */
size_t scheme_prefix_length(const struct scheme *scheme, struct str key);

struct placement;

/* Borrows both arguments. Prefixes may be added to the scheme later. */
struct placement *placement_new(const struct scheme *scheme, const struct server_list *servers);
void placement_free(struct placement *placement);

/* The position in the list of the key's server. */
size_t placement_locate(const struct placement *placement, struct str key);

/* The same for text that is hashed whole, whatever it starts with. */
size_t placement_hash(const struct placement *placement, struct str text);

/* Whether the server at `index`, which may be -1, holds a key whose server is `first`. The key's
 * replicas are on the servers that follow that one in the list. */
bool placement_holds(const struct placement *placement, size_t first, int index, size_t replicas);
