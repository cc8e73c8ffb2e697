/* inspect.c: the commands that change nothing: locate, plan and keys. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/encode.h"
#include "tools/mcctl/console.h"
#include "tools/mcctl/dump.h"
#include "tools/mcctl/options.h"
#include "tools/mcctl/placement.h"

#define PLAN_KEYS 200000
#define PLAN_BAR_WIDTH 40

/* A key goes into a pipe as it is, unless it would break the line. A terminal gets it escaped. */
static void print_key(struct str key, const char *server) {
    static struct buf line;
    static int is_terminal = -1;
    if (is_terminal < 0)
        is_terminal = isatty(STDOUT_FILENO);
    line.len = 0;
    if (is_terminal || has_control_byte(key) || memchr(key.at, ' ', key.len))
        percent_escape(&line, key);
    else
        buf_put(&line, key);
    if (server)
        buf_printf(&line, " %s", server);
    buf_put(&line, STR("\n"));
    if (fwrite(allocated(line.data), line.len, 1, stdout) == 1)
        return;
    if (errno == EPIPE)
        exit(EXIT_SUCCESS); /* The reader has seen enough. */
    die("cannot write the output: %s", strerror(errno));
}

static void locate_key(const struct placement *placement, struct str key) {
    if (key.len == 0 || key.len > MAX_KEY)
        die("bad key '%s': it has %zu bytes, not 1 to %d", printable(key), key.len, MAX_KEY);
    print_key(key, options.servers.at[placement_locate(placement, key)].name);
}

static void locate_input(const struct placement *placement) {
    char *line = NULL;
    size_t room = 0;
    size_t number = 1;
    for (ssize_t length; (length = getline(&line, &room, stdin)) > 0; number++) {
        struct str text = {line, (size_t)length};
        for (struct str key; (key = next_typed_line(&text)).len > 0;) {
            if (has_control_byte(key))
                die("line %zu: '%s' has a control byte; expected plain text with one key a line",
                    number, printable(key));
            locate_key(placement, key);
        }
    }
    if (ferror(stdin))
        die("cannot read the keys: %s", strerror(errno));
    free(line);
}

int run_locate(void) {
    struct placement *placement = placement_new(options.placement, &options.servers);
    for (int i = 0; i < options.operand_count; i++)
        locate_key(placement, str_of(options.operands[i]));
    if (options.operand_count == 0)
        locate_input(placement);
    placement_free(placement);
    return EXIT_SUCCESS;
}

/* How the sample keys fall on one pool. */
struct spread {
    const struct server_list *servers;
    struct placement *placement;
    unsigned *keys;
};

static struct spread spread_new(const struct server_list *servers) {
    return (struct spread){servers, placement_new(options.placement, servers),
                           allocated(calloc(servers->count, sizeof(unsigned)))};
}

static void spread_free(struct spread *spread) {
    placement_free(spread->placement);
    free(spread->keys);
}

static const char *spread_add(struct spread *spread, struct str key) {
    size_t index = placement_locate(spread->placement, key);
    spread->keys[index]++;
    return spread->servers->at[index].name;
}

static void print_share(const char *name, int width, const char *when, const struct spread *spread,
                        const char *server) {
    int index = servers_find(spread->servers, server);
    double share = index < 0 ? 0 : (double)spread->keys[index] / PLAN_KEYS;
    struct buf bar = {0};
    put_bar(&bar, share, PLAN_BAR_WIDTH);
    printf("%-*s  %-6s %.*s %5.1f%%\n", width, name, when, (int)bar.len, bar.data, share * 100);
    buf_free(&bar);
}

static void print_shares(const struct spread *before, const struct spread *after) {
    size_t old_count = options.from.count;
    size_t count = old_count + options.to.count;
    const char **names = allocated(calloc(count, sizeof(*names)));
    int width = 0;
    for (size_t i = 0; i < count; i++) {
        names[i] = i < old_count ? options.from.at[i].name : options.to.at[i - old_count].name;
        width = MAX(width, (int)strlen(names[i]));
    }
    for (size_t i = 0; i < count; i++) {
        if (i >= old_count && servers_find(&options.from, names[i]) >= 0)
            continue;
        print_share(names[i], width, "before", before, names[i]);
        print_share("", width, "after", after, names[i]);
    }
    free(names);
}

int run_plan(void) {
    struct spread before = spread_new(&options.from);
    struct spread after = spread_new(&options.to);
    unsigned moved = 0;
    unsigned short seed[3] = {0}; /* fixed, so that the same question gets the same answer */
    for (int i = 0; i < PLAN_KEYS; i++) {
        char key[32];
        snprintf(key, sizeof(key), "%lx:%d", (unsigned long)nrand48(seed), i);
        moved += strcmp(spread_add(&before, str_of(key)), spread_add(&after, str_of(key))) != 0;
    }
    printf("%.1f%% of keys would move.\n\n", 100.0 * moved / PLAN_KEYS);
    print_shares(&before, &after);
    spread_free(&before);
    spread_free(&after);
    return EXIT_SUCCESS;
}

int run_keys(void) {
    struct str prefix = str_of(options.prefix ? options.prefix : "");
    for (size_t i = 0; i < options.servers.count; i++) {
        struct dump *dump = dump_open(&options.servers.at[i]);
        for (struct listed item; dump_next(dump, &item);)
            if (str_starts_with(item.key, prefix))
                print_key(item.key, NULL);
        dump_close(dump);
    }
    return EXIT_SUCCESS;
}
