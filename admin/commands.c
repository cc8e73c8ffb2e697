/* The administrative commands: their table, and those that need no module of their own. */
#include <inttypes.h>
#include <stdio.h>

#include "admin/audit.h"
#include "admin/detail.h"
#include "admin/dump.h"
#include "admin/form.h"
#include "admin/job.h"
#include "admin/prefix.h"
#include "admin/report.h"
#include "admin/tuning.h"
#include "admin/watch.h"
#include "command.h"

#define MEMLIMIT_MIN_MB 8
#define CRAWLER_SLEEP_MAX_US 1000000

/* stats */

static void put_stat(void *context, struct str name, struct str value) {
    struct session *session = context;
    session_put(session, STR("STAT "));
    session_put(session, name);
    session_put(session, STR(" "));
    session_put(session, value);
    session_put(session, STR("\r\n"));
}

static void stats_cachedump(struct session *session, const struct request *request) {
    uint64_t group;
    uint64_t limit;
    if (request->arg_count != 3)
        answer(session, request, "CLIENT_ERROR bad command line");
    else if (!str_to_u64(request->args[1], &group) || !str_to_u64(request->args[2], &limit))
        answer(session, request, BAD_FORMAT);
    else if (group >= CLASS_IDS)
        answer(session, request, "CLIENT_ERROR Illegal slab id");
    else
        dump_start(session, request, DUMP_CLASSIC, (uint64_t)1 << group, limit);
}

static void stats_detail(struct session *session, const struct request *request) {
    if (request->arg_count == 2 && str_is(request->args[1], "dump"))
        detail_dump(&session->reply->bytes, session->rights);
    else if (request->arg_count == 2 && detail_switch(request->args[1]))
        answer(session, request, "OK");
    else
        answer(session, request, "CLIENT_ERROR usage: stats detail on|off|dump");
}

/* The original takes the start of a report's name, so scripts may say `stats item`. */
static struct str unabbreviated(struct str subject) {
    static const char *const names[] = {"settings", "items", "slabs", "sizes", "conns", "reset"};
    struct str found = subject;
    unsigned matches = 0;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (str_starts_with(str_of(names[i]), subject)) {
            found = str_of(names[i]);
            matches++;
        }
    }
    return matches == 1 ? found : subject;
}

/* The arguments as one text, which is how the binary protocol sends them. */
static struct str whole_subject(const struct request *request) {
    if (request->arg_count == 0)
        return STR("");
    struct str last = request->args[request->arg_count - 1];
    return (struct str){request->args[0].at, (size_t)(last.at + last.len - request->args[0].at)};
}

static void refine_stats(struct request *request, struct demand *demand) {
    demand->access = report_access(unabbreviated(whole_subject(request)));
}

static void admin_stats(struct session *session, struct request *request) {
    struct str subject = unabbreviated(request->args[0]);
    const char *forbidden = report_forbidden(subject);
    if (forbidden)
        buf_printf(&session->reply->bytes, "CLIENT_ERROR stats %s not allowed\r\n", forbidden);
    else if (str_is(subject, "cachedump"))
        stats_cachedump(session, request);
    else if (str_is(subject, "detail"))
        stats_detail(session, request);
    else if (!report_pairs(session, subject, put_stat, session))
        answer(session, request, "ERROR");
    else
        answer(session, request, str_is(subject, "reset") ? "RESET" : "END");
}

/* lru_crawler */

/* Reads `all`, `hash`, or numbers between commas. */
static bool parse_groups(struct str text, uint64_t *groups) {
    *groups = ALL_GROUPS;
    if (str_is(text, "all") || str_is(text, "hash"))
        return true;
    for (*groups = 0; text.len > 0;) {
        uint64_t group;
        if (!str_to_u64(str_cut(&text, ','), &group) || group == 0 || group >= CLASS_IDS)
            return false;
        *groups |= (uint64_t)1 << group;
    }
    return true;
}

static void crawl_or_dump(struct session *session, const struct request *request) {
    bool meta = is_form(request, "metadump", 1);
    bool dumps = meta || is_form(request, "mgdump", 1);
    uint64_t groups;
    if (!settings.lru_crawler) {
        answer(session, request, "CLIENT_ERROR lru crawler disabled");
    } else if (dumps && !settings.dump_enabled) {
        answer(session, request,
               meta ? "ERROR metadump not allowed" : "ERROR key dump not allowed");
    } else if (!parse_groups(request->args[1], &groups)) {
        answer(session, request, "BADCLASS invalid class id");
    } else if (dumps) {
        if (!refused_in_pipeline(session, meta ? "metadump" : "mgdump"))
            dump_start(session, request, meta ? DUMP_META : DUMP_MG, groups, 0);
    } else {
        cache_crawl();
        answer(session, request, "OK");
    }
}

static void refine_crawler(struct request *request, struct demand *demand) {
    if (is_form(request, "metadump", 1) || is_form(request, "mgdump", 1))
        demand->access = ACCESS_REPORT;
}

static void admin_crawler(struct session *session, struct request *request) {
    uint32_t number;
    if (is_form(request, "metadump", 1) || is_form(request, "mgdump", 1) ||
        is_form(request, "crawl", 1)) {
        crawl_or_dump(session, request);
    } else if (is_form(request, "enable", 0) || is_form(request, "disable", 0)) {
        settings.lru_crawler = is_form(request, "enable", 0);
        answer(session, request, "OK");
    } else if (!is_form(request, "sleep", 1) && !is_form(request, "tocrawl", 1)) {
        answer(session, request, "ERROR");
    } else if (!parse_u32(request->args[1], &number)) {
        answer(session, request, BAD_FORMAT);
    } else if (is_form(request, "sleep", 1) && number > CRAWLER_SLEEP_MAX_US) {
        answer(session, request, "CLIENT_ERROR sleep must be one second or less");
    } else {
        answer(session, request, "OK");
    }
}

/* The process */

/* -F promises that no command empties the cache, as a much lower limit would. */
static bool is_forbidden_as_a_flush(uint64_t limit) {
    if (settings.flush_enabled || limit >= (uint64_t)settings.maxbytes)
        return false;
    struct cache_usage usage;
    cache_usage(&usage);
    return limit < usage.resident_bytes + usage.table_bytes;
}

static void admin_memlimit(struct session *session, struct request *request) {
    uint64_t least =
        MAX(MEMLIMIT_MIN_MB, howmany(MAX(cache_limit_min(), cache_limit_for_reserves()), MB));
    uint64_t most = cache_limit_max() / MB;
    uint64_t megabytes;
    char line[128];
    if (!str_to_u64(request->args[0], &megabytes)) {
        answer(session, request, "ERROR");
    } else if (megabytes < least || megabytes > most) {
        bool small = megabytes < least;
        snprintf(line, sizeof line, "MEMLIMIT_%s cannot set maxbytes to %s than %" PRIu64 "m",
                 small ? "TOO_SMALL" : "ADJUST_FAILED", small ? "less" : "more",
                 small ? least : most);
        answer(session, request, line);
    } else if (is_forbidden_as_a_flush(megabytes * MB)) {
        audit(AUDIT_DENIAL, session, "denied cache_memlimit megabytes=%" PRIu64, megabytes);
        answer(session, request,
               "MEMLIMIT_ADJUST_FAILED -F forbids a limit that would evict items");
    } else {
        audit(AUDIT_LIMIT, session, "cache_memlimit megabytes=%" PRIu64 " was=%" PRIu64, megabytes,
              (uint64_t)settings.maxbytes / MB);
        cache_set_limit(megabytes * MB);
        answer(session, request, "OK");
    }
}

static void admin_shutdown(struct session *session, struct request *request) {
    if (!settings.shutdown_command) {
        answer(session, request, "SERVER_ERROR: shutdown not enabled");
    } else if (request->arg_count > 0 && !is_form(request, "graceful", 0)) {
        answer(session, request, "CLIENT_ERROR invalid shutdown mode");
    } else {
        audit(AUDIT_SHUTDOWN, session, "shutdown");
        session_close(session, false);
        daemon_services.stop();
    }
}

static void admin_refresh_certs(struct session *session, struct request *request) {
    struct buf why = {0};
    bool refreshed = daemon_services.refresh_certs(&why);
    audit(AUDIT_RELOAD, session, "refresh_certs result=%s", refreshed ? "applied" : "refused");
    if (refreshed)
        answer(session, request, "OK");
    else if (!request->quiet)
        buf_printf(&session->reply->bytes, "%s %.*s\r\n",
                   settings.ssl_enabled ? "SERVER_ERROR" : "Error", (int)why.len, buf_str(&why).at);
    buf_free(&why);
}

#define ADMIN(word, handler, arguments, ...)                                                       \
    COMMAND(word, handler, arguments, .access = ACCESS_ADMIN, __VA_ARGS__)

const struct command admin_commands[] = {
    ADMIN("stats", admin_stats,
          "[settings|items|slabs|sizes|sizing|reserves|conns|hotkeys|latency|slowlog|reset|"
          "detail <on|off|dump>|cachedump <group> <limit>]",
          .refine = refine_stats, .max_args = ANY_ARGS),
    ADMIN("watch", watch_command, "[fetchers|mutations|deletions|evictions|connevents|changes]...",
          .refine = watch_refine_demand, .max_args = REQUEST_ARGS_MAX - 1),
    COMMAND("flush_prefix", flush_prefix_command, "<prefix>", .access = ACCESS_WRITE,
            .refine = flush_prefix_refine_demand, .min_args = 1, .max_args = 1, .noreply = true),
    ADMIN("lru_crawler", admin_crawler, "<metadump|mgdump|crawl> <all|groups>, or <enable|disable>",
          .refine = refine_crawler, .max_args = ANY_ARGS),
    ADMIN("cache_memlimit", admin_memlimit, "<megabytes>", .min_args = 1, .max_args = 1,
          .noreply = true),
    ADMIN("shutdown", admin_shutdown, "[graceful]", .max_args = 1),
    ADMIN("refresh_certs", admin_refresh_certs, "", .noreply = true),
    ADMIN("slabs", tuning_slabs, "<reassign|automove> <argument>...", .max_args = 3,
          .noreply = true),
    ADMIN("lru", tuning_lru, "<tune|mode|temp_ttl> <argument>...", .max_args = 5, .noreply = true),
    ADMIN("extstore", tuning_extstore, "<setting> <value>", .min_args = 2, .max_args = 3,
          .noreply = true),
    {.run = NULL},
};
