/* grants.h: which user may do what to which keys, as given by --grant USER=ROLE[:PREFIX].
 *
 * The grants in force are a table that never changes. A reload installs a new table and keeps the
 * old ones until the server stops, so readers need no lock and may hold on to what they looked up.
 *
 * Threads: one thread installs; any may read. */
#pragma once

#include "base/buf.h"

/* Each role includes those before it. */
enum role { ROLE_NONE, ROLE_READ, ROLE_WRITE, ROLE_ADMIN };

/* All that one user was granted. NULL stands for no limits, as on a server without grants. */
struct rights;

/* `list` has a grant on each line, or is NULL for none. Both say in `why` what is wrong with it,
 * and then change nothing. */
bool grants_check(const char *list, struct buf *why);
bool grants_install(const char *list, struct buf *why);

/* Frees every table. No other thread may be running. */
void grants_forget(void);

/* Changes whenever other grants are installed. */
unsigned grants_generation(void);

/* A user whom the grants do not name has rights that allow nothing. */
const struct rights *grants_of(struct str user);

/* Keys of one class can be read by exactly the same users. The number depends only on the longest
 * granted prefix of the key, so it is the same after a restart. It is 0 if there is none. */
uint64_t grants_class(struct str key);

/* The role on every key that begins with `prefix`, which may be a whole key. An empty prefix asks
 * for the role on the whole server. */
enum role rights_role(const struct rights *rights, struct str prefix);

/* Whether the user may read any key that begins with `prefix`. */
bool rights_reach_into(const struct rights *rights, struct str prefix);

/* The highest role on any key. */
enum role rights_best_role(const struct rights *rights);

static inline bool rights_can_read(const struct rights *rights, struct str prefix) {
    return !rights || rights_role(rights, prefix) >= ROLE_READ;
}

const char *role_name(enum role role);
