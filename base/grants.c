#include "base/grants.h"

#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

/* Up to so many, trying each is quicker than a binary search. */
#define FEW_GRANTS 4

struct grant {
    struct str user, prefix;
    enum role role;
    /* The nearest grant before this one in its list whose prefix begins this one's. */
    const struct grant *parent;
};

/* Sorted by prefix. Each grant's role has been raised to that of its parent. */
struct rights {
    struct grant *grants;
    size_t count;
    enum role best_role;
};

struct table {
    struct table *older;
    char *list;           /* as it was given; the grants point into it */
    struct grant *grants; /* twice over: for `users`, and then for `everyone` */
    struct rights *users; /* sorted by name */
    size_t user_count;
    struct rights everyone; /* all grants as if one user had them, for grants_class() */
};

static const struct table *_Atomic in_force; /* NULL without grants */
static struct table *newest;                 /* of all that were ever in force */
static _Atomic unsigned generation;

const char *role_name(enum role role) {
    static const char *const names[] = {"none", "read", "write", "admin"};
    return names[role];
}

/* Parsing */

/* Returns what is wrong with the text, or NULL. */
static const char *parse_grant(struct str text, struct grant *grant) {
    *grant = (struct grant){.user = str_trim(str_cut(&text, '='))};
    bool has_prefix = memchr(text.at, ':', text.len) != NULL;
    struct str role = str_trim(str_cut(&text, ':'));
    grant->prefix = str_trim(text);
    if (grant->user.len == 0 || role.len == 0)
        return "expected USER=ROLE or USER=ROLE:PREFIX";
    for (enum role known = ROLE_READ; known <= ROLE_ADMIN; known++) {
        if (str_is(role, role_name(known)))
            grant->role = known;
    }
    if (grant->role == ROLE_NONE)
        return "the role must be read, write or admin";
    /* Most likely a variable that was not set, which must not open the whole cache. */
    if (has_prefix && grant->prefix.len == 0)
        return "the prefix is empty; leave the colon out to grant every key";
    if (has_prefix && grant->prefix.at[grant->prefix.len - 1] == '*')
        return "a prefix is not a pattern; leave the * out";
    return NULL;
}

static int compare_prefixes(const void *left, const void *right) {
    return str_compare(((const struct grant *)left)->prefix, ((const struct grant *)right)->prefix);
}

static int compare_users(const void *left, const void *right) {
    return str_compare(((const struct grant *)left)->user, ((const struct grant *)right)->user);
}

/* The first of `grant` and its ancestors whose prefix begins `key`. */
static const struct grant *first_match(const struct grant *grant, struct str key) {
    while (grant && !str_starts_with(key, grant->prefix))
        grant = grant->parent;
    return grant;
}

static struct rights make_rights(struct grant *grants, size_t count) {
    struct rights rights = {grants, count, ROLE_NONE};
    qsort(grants, count, sizeof *grants, compare_prefixes);
    for (struct grant *grant = grants; grant < grants + count; grant++) {
        grant->parent = first_match(grant > grants ? grant - 1 : NULL, grant->prefix);
        if (grant->parent)
            grant->role = MAX(grant->role, grant->parent->role);
        rights.best_role = MAX(rights.best_role, grant->role);
    }
    return rights;
}

static void index_table(struct table *table, size_t count) {
    struct grant *grants = table->grants;
    table->everyone = make_rights(memcpy(grants + count, grants, count * sizeof *grants), count);
    qsort(grants, count, sizeof *grants, compare_users);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && str_eq(grants[end].user, grants[first].user))
            end++;
        table->users[table->user_count++] = make_rights(grants + first, end - first);
    }
}

static bool fill_table(struct table *table, const char *list, struct buf *why) {
    size_t count = 1;
    for (const char *end = list; (end = strchr(end, '\n')); end++)
        count++;
    table->list = strdup(list);
    table->grants = calloc(2 * count, sizeof *table->grants);
    table->users = calloc(count, sizeof *table->users);
    if (!table->list || !table->grants || !table->users) {
        buf_put(why, STR("--grant: out of memory"));
        return false;
    }
    struct str rest = str_of(table->list);
    for (size_t i = 0; i < count; i++) {
        struct str text = str_cut(&rest, '\n');
        const char *fault = parse_grant(text, &table->grants[i]);
        if (fault) {
            buf_printf(why, "--grant %.*s: %s", (int)text.len, text.at, fault);
            return false;
        }
    }
    index_table(table, count);
    return true;
}

static void empty_table(struct table *table) {
    free(table->list);
    free(table->grants);
    free(table->users);
}

/* Installing */

bool grants_check(const char *list, struct buf *why) {
    struct table table = {0};
    bool valid = !list || fill_table(&table, list, why);
    empty_table(&table);
    return valid;
}

/* A list that was in force before gets its old table again, so reloads do not add up. */
static const struct table *table_for(const char *list, struct buf *why) {
    for (const struct table *table = newest; table; table = table->older) {
        if (strcmp(table->list, list) == 0)
            return table;
    }
    struct table table = {.older = newest};
    struct table *kept = fill_table(&table, list, why) ? malloc(sizeof *kept) : NULL;
    if (!kept) {
        empty_table(&table);
        return NULL;
    }
    *kept = table;
    return newest = kept;
}

bool grants_install(const char *list, struct buf *why) {
    const struct table *table = list ? table_for(list, why) : NULL;
    if (list && !table)
        return false;
    if (atomic_exchange(&in_force, table) != table)
        generation++;
    return true;
}

void grants_forget(void) {
    grants_install(NULL, NULL);
    while (newest) {
        struct table *table = newest;
        newest = table->older;
        empty_table(table);
        free(table);
    }
}

unsigned grants_generation(void) {
    return generation;
}

/* Looking up */

static const struct grant *longest_match(const struct rights *rights, struct str key) {
    if (rights->count <= FEW_GRANTS) {
        size_t end = rights->count;
        while (end > 0 && !str_starts_with(key, rights->grants[end - 1].prefix))
            end--;
        return end > 0 ? &rights->grants[end - 1] : NULL;
    }
    /* Any prefix of the key sorts at or before it, and so begins the last grant that does. */
    size_t low = 0;
    for (size_t high = rights->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (str_compare(rights->grants[middle].prefix, key) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    return first_match(low > 0 ? &rights->grants[low - 1] : NULL, key);
}

static int compare_with_user(const void *user, const void *rights) {
    return str_compare(*(const struct str *)user, ((const struct rights *)rights)->grants->user);
}

const struct rights *grants_of(struct str user) {
    static const struct rights nothing;
    const struct table *table = in_force;
    if (!table)
        return NULL;
    const struct rights *found =
        bsearch(&user, table->users, table->user_count, sizeof *found, compare_with_user);
    return found ? found : &nothing;
}

uint64_t grants_class(struct str key) {
    const struct table *table = in_force;
    const struct grant *grant = table ? longest_match(&table->everyone, key) : NULL;
    return grant && grant->prefix.len > 0 ? XXH3_64bits(grant->prefix.at, grant->prefix.len) : 0;
}

enum role rights_role(const struct rights *rights, struct str prefix) {
    if (!rights)
        return ROLE_ADMIN;
    const struct grant *grant = longest_match(rights, prefix);
    return grant ? grant->role : ROLE_NONE;
}

bool rights_reach_into(const struct rights *rights, struct str prefix) {
    for (size_t i = 0; rights && i < rights->count; i++) {
        if (str_starts_with(rights->grants[i].prefix, prefix))
            return true;
    }
    return rights_can_read(rights, prefix);
}

enum role rights_best_role(const struct rights *rights) {
    return rights ? rights->best_role : ROLE_ADMIN;
}
