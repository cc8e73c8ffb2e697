#include "tools/mcctl/survey.h"

#include <stdlib.h>

#include "tools/mcctl/console.h"
#include "tools/mcctl/json.h"
#include "tools/mcctl/options.h"
#include "tools/mcctl/sample.h"

/* What PHP puts before each session's id, unless memcached.sess_prefix says otherwise. */
#define PHP_SESSION_PREFIX STR("memc.sess.key.")

/* Up to one key in this many may be misplaced, or be placed differently by two schemes. */
#define KEYS_PER_EXCEPTION 1000

#define MADE_UP_KEYS 10000

static bool is_auto(void) {
    return options.placement && str_is(str_of(options.placement), "auto");
}

static struct scheme scheme_new(const struct rule *rule, bool has_php_sessions) {
    struct scheme scheme = {.rule = rule};
    for (size_t i = 0; i < options.key_prefixes.count; i++)
        str_list_add(&scheme.prefixes, options.key_prefixes.at[i]);
    if (has_php_sessions && rule_is_libmemcached(rule))
        str_list_add(&scheme.prefixes, PHP_SESSION_PREFIX);
    return scheme;
}

static void warn_of_client_limit(const struct rule *rule, size_t servers) {
    if (servers > rule_client_limit(rule))
        warn_user("libmemcached, which PHP and pylibmc use, aborts with more than %zu servers "
                  "under %s, unless it was built without assertions.",
                  rule_client_limit(rule), rule_name(rule));
}

void survey_check_options(const struct server_list *to) {
    if (is_auto() && options.sasl)
        die("--placement auto needs a list of keys, which --sasl cannot get; name the placement");
    if (!is_auto() && !rule_is_libmemcached(rule_named(options.placement)) && options.replicas > 0)
        die("--replicas is for libmemcached's placements; %s has none", options.placement);
    if (options.replicas >= to->count)
        die("--replicas %zu needs %zu servers or more", (size_t)options.replicas,
            (size_t)options.replicas + 1);
}

static bool has_key_with_prefix(const struct sample *sample, struct str prefix) {
    for (size_t i = 0; i < sample->count; i++)
        if (str_starts_with(sample->at[i].key, prefix))
            return true;
    return false;
}

/* The options that would name a scheme, without the prefixes that no sampled key has. The caller
 * frees the text. */
static char *describe(const struct sample *sample, const struct scheme *scheme) {
    struct buf text = {0};
    buf_printf(&text, "--placement %s", rule_name(scheme->rule));
    for (size_t i = 0; i < scheme->prefixes.count; i++)
        if (has_key_with_prefix(sample, scheme->prefixes.at[i]))
            buf_printf(&text, " --key-prefix %s", escaped(scheme->prefixes.at[i]));
    return allocated(text.data);
}

/* Sessions are hashed whole when they pass through a proxy, so that is tried as well. */
static struct fit fit_rule(const struct sample *sample, const struct rule *rule) {
    struct fit usual = sample_fit(sample, scheme_new(rule, true));
    if (usual.misplaced == 0 || !has_key_with_prefix(sample, PHP_SESSION_PREFIX))
        return usual;
    struct fit whole = sample_fit(sample, scheme_new(rule, false));
    bool is_better = whole.misplaced < usual.misplaced;
    str_list_free(is_better ? &usual.scheme.prefixes : &whole.scheme.prefixes);
    return is_better ? whole : usual;
}

/* The fits of several rules, in the order of the rules. */
struct contest {
    struct fit *fits;
    size_t count;
    struct fit *best; /* the first of those with the fewest misplaced keys */
};

/* Tries `named` and its variants, or every rule if that is NULL. */
static struct contest hold_contest(const struct sample *sample, const struct rule *named) {
    struct contest contest = {0};
    const struct rule *rule;
    for (size_t i = 0; (rule = rule_at(i)); i++) {
        if (named ? rule != named && !rule_is_variant_of(rule, named)
                  : options.replicas > 0 && !rule_is_libmemcached(rule))
            continue;
        contest.fits = grown(contest.fits, contest.count, sizeof(struct fit));
        contest.fits[contest.count++] = fit_rule(sample, rule);
    }
    CHECK(contest.count > 0);
    contest.best = contest.fits;
    for (struct fit *fit = contest.fits; fit < contest.fits + contest.count; fit++)
        if (fit->misplaced < contest.best->misplaced)
            contest.best = fit;
    return contest;
}

static void contest_free(struct contest *contest) {
    for (size_t i = 0; i < contest->count; i++)
        str_list_free(&contest->fits[i].scheme.prefixes);
    free(contest->fits);
}

static bool explains(const struct sample *sample, const struct fit *fit) {
    return fit->misplaced <= sample->count / KEYS_PER_EXCEPTION;
}

/* Compares two schemes on the new list. Made-up keys stand for those that clients have yet to
 * write, without which any two schemes would agree on an empty pool. */
static bool agree(const struct sample *sample, const struct scheme *one,
                  const struct scheme *other) {
    struct placement *first = placement_new(one, sample->to);
    struct placement *second = placement_new(other, sample->to);
    size_t differences = 0;
    size_t keys = sample->count + MADE_UP_KEYS;
    for (size_t i = 0; i < keys && differences <= keys / KEYS_PER_EXCEPTION; i++) {
        char digits[U64_DIGITS];
        struct str key = i < sample->count
                             ? sample->at[i].key
                             : (struct str){digits, (size_t)(format_u64(digits, i) - digits)};
        differences += placement_locate(first, key) != placement_locate(second, key);
    }
    placement_free(first);
    placement_free(second);
    return differences <= keys / KEYS_PER_EXCEPTION;
}

static void refuse_a_tie(const struct sample *sample, const struct contest *contest) {
    struct buf rivals = {0};
    for (const struct fit *fit = contest->fits; fit < contest->fits + contest->count; fit++)
        if (fit != contest->best && fit->misplaced == contest->best->misplaced &&
            !agree(sample, &contest->best->scheme, &fit->scheme))
            buf_printf(&rivals, ", %s", rule_name(fit->scheme.rule));
    if (rivals.len > 0)
        die("several placements fit the %zu keys that were sampled, and they disagree about where "
            "keys go: %s%s. Name the clients' own with --placement. Nothing was changed.",
            sample->count, rule_name(contest->best->scheme.rule), rivals.data);
}

static void report_misfit(const struct sample *sample, const struct fit *fit) {
    char *scheme = describe(sample, &fit->scheme);
    note_user("%zu of %zu sampled keys are not where %s puts them, such as %s on %s.",
              fit->misplaced, sample->count, scheme, escaped(fit->example->key),
              sample->from->at[fit->example->from_index].name);
    free(scheme);
}

/* Dies unless the named placement is the best that there is. */
static void refuse_if_another_rule_fits(const struct sample *sample, const struct fit *named) {
    struct contest all = hold_contest(sample, NULL);
    if (explains(sample, all.best) && sample_confirms(sample, all.best)) {
        report_misfit(sample, named);
        die("they fit %s. Nothing was changed.", describe(sample, &all.best->scheme));
    }
    contest_free(&all);
}

static _Noreturn void refuse_misplaced(const struct sample *sample, const struct fit *best) {
    report_misfit(sample, best);
    die("no placement explains them, so nothing was changed. Do the clients use the same names, "
        "order and weights, and any replicas? Other causes are setByKey, two kinds of client on "
        "one pool, a --key-prefix with too few keys to detect, and leftovers from an earlier list. "
        "To rebalance all the same, name the placement and add --misplaced keep, which deletes "
        "nothing.");
}

struct survey survey_pool(const struct server_list *from, const struct server_list *to) {
    struct sample sample = sample_take(from, to);
    const struct rule *named = is_auto() ? NULL : rule_named(options.placement);
    struct contest contest = hold_contest(&sample, named);
    struct fit *best = contest.best;
    if (!explains(&sample, best)) {
        if (named)
            refuse_if_another_rule_fits(&sample, best);
        if (!named || options.misplaced == MISPLACED_REFUSE)
            refuse_misplaced(&sample, best);
    }
    if (!named)
        refuse_a_tie(&sample, &contest);

    struct survey survey = {best->scheme, to->count == 1 || sample_confirms(&sample, best)};
    char *found = describe(&sample, &survey.scheme);
    if (survey.scheme.rule != named || strstr(found, "--key-prefix"))
        note_user("the keys fit %s", found);
    warn_of_client_limit(survey.scheme.rule, MAX(from->count, to->count));
    best->scheme.prefixes = (struct str_list){0}; /* They now belong to the result. */
    free(found);
    contest_free(&contest);
    sample_free(&sample);
    return survey;
}

struct scheme survey_if_auto(const struct server_list *from, const struct server_list *to) {
    survey_check_options(to);
    if (is_auto())
        return survey_pool(from, to).scheme;
    const struct rule *rule = rule_named(options.placement);
    warn_of_client_limit(rule, MAX(from->count, to->count));
    return scheme_new(rule, true);
}

void scheme_write_json(const struct scheme *scheme) {
    json_string("placement", rule_name(scheme->rule));
    json_open_array("key_prefixes");
    for (size_t i = 0; i < scheme->prefixes.count; i++)
        json_key(NULL, scheme->prefixes.at[i]);
    json_close();
}
