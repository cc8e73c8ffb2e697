/* keys.c: the two commands that print keys: keys, and locate. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/encode.h"
#include "tools/mcctl/input.h"
#include "tools/mcctl/json.h"
#include "tools/mcctl/options.h"
#include "tools/mcctl/pool.h"
#include "tools/mcctl/survey.h"

/* A key goes into a pipe as it is, unless it would break the line. A terminal gets it escaped. */
static void print_key(struct str key) {
    static int is_terminal = -1;
    if (is_terminal < 0)
        is_terminal = isatty(STDOUT_FILENO);
    if (is_terminal || !key_is_word(key))
        key = str_of(escaped(key));
    fwrite(key.at, 1, key.len, stdout);
}

static void report_key(struct str key, size_t server, bool prints_server) {
    const char *name = options.servers.at[server].name;
    if (options.json) {
        json_open_object(NULL);
        json_key("key", key);
        json_string("server", name);
        json_close();
    } else {
        print_key(key);
        printf("%s%s\n", prints_server ? " " : "", prints_server ? name : "");
    }
    check_output();
}

static void locate_key(const struct placement *placement, struct str key) {
    check_key(key);
    report_key(key, placement_locate(placement, key), true);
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
    struct scheme scheme = survey_if_auto(&options.servers, &options.servers);
    struct placement *placement = placement_new(&scheme, &options.servers);
    if (options.json) {
        json_open_object(NULL);
        scheme_write_json(&scheme);
        json_open_array("keys");
    }
    for (int i = 0; i < options.operand_count; i++)
        locate_key(placement, str_of(options.operands[i]));
    if (options.operand_count == 0)
        locate_input(placement);
    if (options.json) {
        json_close();
        json_close();
    }
    placement_free(placement);
    str_list_free(&scheme.prefixes);
    return EXIT_SUCCESS;
}

static bool list_key(void *context, size_t server, const struct listed *item) {
    (void)context;
    report_key(item->key, server, false);
    return true;
}

int run_keys(void) {
    struct pool pool = pool_new(&options.servers, 0);
    if (options.json) {
        json_open_object(NULL);
        json_open_array("keys");
    }
    pool_list(&pool, options.prefix, list_key, NULL);
    if (options.json) {
        json_close();
        pool_write_json(&pool, NULL);
        json_close();
    }
    return pool_close(&pool);
}
