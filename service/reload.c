#include "service/reload.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "admin/audit.h"
#include "admin/auth.h"
#include "base/help.h"
#include "base/log.h"
#include "base/options.h"
#include "net/endpoint.h"
#include "net/http.h"
#include "net/tls.h"
#include "service/memory_limit.h"
#include "service/process.h"

/* The modules whose options need more than the checks of settings.def. */
static const struct participant {
    /* Looks at `next`, not at the global settings, and changes nothing. It also runs before the
     * module has started. On a fault it says why, naming the option. */
    bool (*check)(const struct settings *next, struct buf *why);
    /* Runs in each reload, once the global settings have their new values. */
    void (*apply)(void);
} participants[] = {
    {.check = endpoint_check_all},
    {.check = http_check},
    {.check = process_check},
    {.check = tls_check, .apply = tls_apply},
    {.check = auth_check, .apply = auth_apply},
    {.check = cache_check_reserves, .apply = cache_apply_reserves},
    {.check = cache_check_flash},
};

static int argument_count;
static char **arguments;

/* The options in force. Unlike `settings`, this is not changed by clients' commands. */
static struct settings configured;

/* Pointers to the texts that reloads have replaced. Another thread may still be reading one. */
static struct buf retired_texts;

/* Reading and checking */

static void log_lines(const char *prefix, const struct buf *text) {
    for (struct str lines = buf_str(text); lines.len > 0;) {
        struct str line = str_cut(&lines, '\n');
        log_line("%s%.*s", prefix, (int)line.len, line.at);
    }
}

static bool check(const struct settings *next, struct buf *why) {
    for (size_t i = 0; i < COUNT_OF(participants); i++) {
        if (!participants[i].check(next, why))
            return false;
    }
    return true;
}

static enum cmdline_result read_options(struct settings *next, struct buf *message) {
    struct buf notes = {0};
    enum cmdline_result result = cmdline_parse(argument_count, arguments, next, message, &notes);
    if (result == CMDLINE_RUN)
        memory_limit_fit(next, &notes);
    if (result != CMDLINE_PRINT)
        log_lines("", &notes);
    buf_free(&notes);
    return result == CMDLINE_RUN && !check(next, message) ? CMDLINE_ERROR : result;
}

enum cmdline_result reload_start(int argc, char **argv) {
    argument_count = argc;
    arguments = argv;
    struct buf message = {0};
    enum cmdline_result result = read_options(&configured, &message);
    if (result == CMDLINE_PRINT)
        fwrite(buf_str(&message).at, 1, message.len, stdout);
    else
        log_lines("", &message);
    buf_free(&message);
    settings_copy(&settings, &configured);
    return result;
}

void reload_stop(void) {
    char **texts = (char **)retired_texts.data;
    for (size_t i = 0; i < retired_texts.len / sizeof *texts; i++)
        free(texts[i]);
    buf_free(&retired_texts);
    settings_reset(&configured);
    settings_reset(&settings);
}

bool reload_check(void) {
    struct buf why = {0};
    bool valid = check(&configured, &why);
    log_lines("", &why);
    buf_free(&why);
    return valid;
}

/* Reloading */

static void add_name(struct buf *names, const struct option_info *option) {
    struct buf name = {0};
    if (help_has_name(option, true))
        help_flag_names(option, &name);
    else if (option->extended)
        buf_printf(&name, "-o %s", option->extended);
    else if (option->field == &settings.log_file)
        buf_put(&name, STR("logfile"));
    if (name.len > 0) /* the rest only follow from other options */
        buf_printf(names, "%s%.*s", names->len > 0 ? "; " : "", (int)name.len, name.data);
    buf_free(&name);
}

/* Gives the options that need a restart their present values back, and lists them. */
static void hold_back(struct settings *next, struct buf *names) {
    FOR_EACH_OPTION (option) {
        if (!option->live && option_differs(option, next, &configured)) {
            add_name(names, option);
            free(option_copy(option, next, &configured));
        }
    }
}

/* A pipe was drained at the start, and would now look like a file without options. */
static bool can_read_again(struct buf *why) {
    struct stat file;
    if (!configured.config_file || stat(configured.config_file, &file) != 0 ||
        S_ISREG(file.st_mode))
        return true;
    buf_printf(why, "--config %s: only a regular file can be read again", configured.config_file);
    return false;
}

/* A line without a dash is skipped. If that is a typing error, its option would fall back to the
 * default, and cost most of the cache, a reserve or a grant. */
static bool has_lost_no_option(const struct settings *next, struct buf *why) {
    struct settings defaults = {0};
    settings_reset(&defaults);
    FOR_EACH_OPTION (option) {
        bool costly = option->field == &settings.maxbytes || option->kind == OPTION_REPEATED;
        if (costly && next->skipped_lines > configured.skipped_lines &&
            option_differs(option, next, &configured) && !option_differs(option, next, &defaults))
            add_name(why, option);
    }
    if (why->len == 0)
        return true;
    buf_put(why,
            STR(": gone from the file, which has a new line without a dash; fix or remove that"));
    return false;
}

/* While -m stays as it was, the limit is whatever cache_memlimit has made of it. */
static bool reserves_fit(const struct settings *next, struct buf *why) {
    struct settings running = {.reserves = next->reserves,
                               .item_size_max = next->item_size_max,
                               .maxbytes = settings.maxbytes};
    return next->maxbytes != configured.maxbytes || cache_check_reserves(&running, why);
}

/* A file that is good as a whole may not work without the options that were held back, so what is
 * left is checked again. The checks after that concern only a daemon that runs. */
static bool can_switch_to(const struct settings *next, struct buf *why) {
    return has_lost_no_option(next, why) && check(next, why) && reserves_fit(next, why) &&
           (next->maxbytes == configured.maxbytes ||
            memory_limit_can_become(next->maxbytes, why)) &&
           (next->maxconns <= configured.maxconns || process_raise_file_limit(next->maxconns, why));
}

static void switch_to(const struct settings *next, struct buf *names) {
    if (next->maxbytes != configured.maxbytes)
        cache_set_limit((size_t)next->maxbytes);
    FOR_EACH_OPTION (option) {
        if (!option_differs(option, next, &configured))
            continue;
        add_name(names, option);
        char *replaced = option_copy(option, &settings, next);
        if (replaced)
            buf_put(&retired_texts, (struct str){(const char *)&replaced, sizeof replaced});
    }
    settings_copy(&configured, next);
    for (size_t i = 0; i < COUNT_OF(participants); i++) {
        if (participants[i].apply)
            participants[i].apply();
    }
}

void reload(void) {
    struct settings next = {0};
    struct buf why = {0};
    struct buf changed = {0};
    struct buf held_back = {0};
    bool valid = can_read_again(&why) && read_options(&next, &why) == CMDLINE_RUN;
    if (valid) {
        hold_back(&next, &held_back);
        valid = can_switch_to(&next, &why);
    }
    if (valid)
        switch_to(&next, &changed);
    audit(AUDIT_RELOAD, NULL, "reload signal=SIGHUP result=%s", valid ? "applied" : "refused");
    log_lines("a restart is needed to change ", &held_back);
    if (!valid)
        log_lines("reload failed, and nothing has changed: ", &why);
    else if (changed.len > 0)
        log_lines("reloaded, with new values for ", &changed);
    else
        log_line("reloaded, with no new values");
    settings_reset(&next);
    buf_free(&why);
    buf_free(&changed);
    buf_free(&held_back);
}
