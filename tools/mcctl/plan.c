/* plan.c: the plan command, which places made-up keys on the old list and on the new one. */
#include <stdlib.h>

#include "tools/mcctl/console.h"
#include "tools/mcctl/json.h"
#include "tools/mcctl/options.h"
#include "tools/mcctl/survey.h"

#define PLAN_KEYS 200000
#define BAR_WIDTH 40

/* How the keys fall on one list. */
struct spread {
    const struct server_list *servers;
    struct placement *placement;
    unsigned *keys;
};

static struct spread spread_new(const struct scheme *scheme, const struct server_list *servers) {
    return (struct spread){servers, placement_new(scheme, servers),
                           allocated(calloc(servers->count, sizeof(unsigned)))};
}

static void spread_free(struct spread *spread) {
    placement_free(spread->placement);
    free(spread->keys);
}

/* Returns the name of the key's server. */
static const char *spread_add(struct spread *spread, struct str key) {
    size_t index = placement_hash(spread->placement, key);
    spread->keys[index]++;
    return spread->servers->at[index].name;
}

static double share_of(const struct spread *spread, struct str server) {
    int index = servers_find(spread->servers, server.at);
    return index < 0 ? 0 : (double)spread->keys[index] / PLAN_KEYS;
}

static struct str_list names_in_either_list(void) {
    struct str_list names = {0};
    for (size_t i = 0; i < options.from.count; i++)
        str_list_add(&names, str_of(options.from.at[i].name));
    for (size_t i = 0; i < options.to.count; i++)
        if (servers_find(&options.from, options.to.at[i].name) < 0)
            str_list_add(&names, str_of(options.to.at[i].name));
    return names;
}

static void print_share(const char *name, int width, const char *when, double share) {
    printf("%-*s  %-6s ", width, name, when);
    print_bar(stdout, share, BAR_WIDTH);
    printf(" %5.1f%%\n", share * 100);
}

static void print_shares(const struct str_list *names, const struct spread *before,
                         const struct spread *after) {
    int width = 0;
    for (size_t i = 0; i < names->count; i++)
        width = MAX(width, (int)names->at[i].len);
    for (size_t i = 0; i < names->count; i++) {
        print_share(names->at[i].at, width, "before", share_of(before, names->at[i]));
        print_share("", width, "after", share_of(after, names->at[i]));
    }
}

static void write_shares(const struct str_list *names, const struct spread *before,
                         const struct spread *after) {
    json_open_array("servers");
    for (size_t i = 0; i < names->count; i++) {
        json_open_object(NULL);
        json_string("server", names->at[i].at);
        json_number("share_before", share_of(before, names->at[i]));
        json_number("share_after", share_of(after, names->at[i]));
        json_close();
    }
    json_close();
}

int run_plan(void) {
    struct scheme scheme = survey_if_auto(&options.from, &options.to);
    struct spread before = spread_new(&scheme, &options.from);
    struct spread after = spread_new(&scheme, &options.to);
    unsigned moved = 0;
    unsigned short seed[3] = {0}; /* fixed, so that the same question gets the same answer */
    for (int i = 0; i < PLAN_KEYS; i++) {
        char key[32];
        snprintf(key, sizeof(key), "%lx:%d", (unsigned long)nrand48(seed), i);
        moved += strcmp(spread_add(&before, str_of(key)), spread_add(&after, str_of(key))) != 0;
    }

    struct str_list names = names_in_either_list();
    if (options.json) {
        json_open_object(NULL);
        scheme_write_json(&scheme);
        json_number("share_moved", (double)moved / PLAN_KEYS);
        write_shares(&names, &before, &after);
        json_close();
    } else {
        printf("%.1f%% of keys would move.\n\n", 100.0 * moved / PLAN_KEYS);
        print_shares(&names, &before, &after);
    }
    str_list_free(&names);
    spread_free(&before);
    spread_free(&after);
    str_list_free(&scheme.prefixes);
    return EXIT_SUCCESS;
}
