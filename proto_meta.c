/* The meta commands: from flags to the cache's requests, and from its answers to lines. */
#include <inttypes.h>

#include "base/encode.h"
#include "meta_flags.h"

/* Where the flags begin among the arguments. */
enum { AFTER_KEY = 1, AFTER_LENGTH = 2 };

/* For commands without a data block. Answers an error itself. */
static bool read_flags(struct session *session, struct request *request, struct meta_flags *flags,
                       const char *any_error) {
    const char *error = meta_parse(request, AFTER_KEY, flags);
    if (error)
        answer(session, request, any_error ? any_error : error);
    else if (meta_has(flags, 'b'))
        request->key = cache_key(request->key.name);
    return !error;
}

static void put_line(struct session *session, const struct request *request, struct str code,
                     unsigned first, const struct meta_facts *facts) {
    session_put(session, code);
    meta_put_answers(session, request, first, facts);
    session_put(session, STR("\r\n"));
}

/* The reply to a change. `quiet` hides only success. */
static void put_status(struct session *session, const struct request *request,
                       enum cache_status status, bool quiet, unsigned first,
                       const struct meta_facts *facts) {
    static const char codes[][3] = {[CACHE_OK] = "HD",
                                    [CACHE_NOT_FOUND] = "NF",
                                    [CACHE_NOT_STORED] = "NS",
                                    [CACHE_EXISTS] = "EX"};
    if (status == CACHE_WAIT)
        return;
    if (status == CACHE_NOT_NUMERIC)
        answer(session, request, NOT_NUMERIC);
    else if (status == CACHE_TOO_LARGE || status == CACHE_NO_MEMORY)
        answer(session, request, status == CACHE_TOO_LARGE ? TOO_LARGE : NO_MEMORY);
    else if (status != CACHE_OK || !quiet)
        put_line(session, request, (struct str){codes[status], 2}, first, facts);
}

#define ITEM_FACTS                                                                                 \
    (META_BIT('c') | META_BIT('f') | META_BIT('h') | META_BIT('l') | META_BIT('s') | META_BIT('t'))

static const struct meta_facts no_facts = {0};

static void put_hit(struct session *session, const struct request *request,
                    const struct meta_flags *flags, const struct cache_hit *hit) {
    const struct cache_item *item = &hit->item;
    bool unchanged = meta_has(flags, 'C') && flags->cas == item->cas && item->cas != 0;
    bool with_value = meta_has(flags, 'v') && !unchanged;
    session_put(session, with_value ? STR("VA ") : STR("HD"));
    if (with_value)
        buf_put_u64(&session->reply->bytes, item->length);
    meta_put_answers(session, request, AFTER_KEY,
                     &(struct meta_facts){ITEM_FACTS, item, hit->earlier_expires});
    if (item->token_sent)
        session_put(session, STR(" Z"));
    if (item->stale)
        session_put(session, STR(" X"));
    if (hit->won)
        session_put(session, STR(" W"));
    session_put(session, STR("\r\n"));
    if (with_value) {
        session_put_value(session, hit);
        session_put(session, STR("\r\n"));
    } else {
        cache_unpin(session->ctx, &hit->value);
    }
}

HOT_PATH static void meta_get(struct session *session, struct request *request) {
    struct meta_flags parsed;
    const struct meta_flags *flags = &parsed;
    if (!read_flags(session, request, &parsed, NULL))
        return;
    struct get_req req = {
        .key = &request->key,
        .with_value = meta_has(flags, 'v'),
        .touch = meta_has(flags, 'T'),
        .create = meta_has(flags, 'N'),
        .recache = meta_has(flags, 'R'),
        .recache_after_touch = flags->recache_after_touch,
        /* A user who could not refresh the item must leave the win to one who can. */
        .may_win =
            !session->rights || rights_role(session->rights, request->key.name) >= ROLE_WRITE,
        .peek = meta_has(flags, 'u'),
        .binary_key = meta_has(flags, 'b'),
        .misses_as_get = true,
        .exptime = flags->ttl,
        .create_exptime = flags->last_ttl,
        .recache_exptime = flags->recache_ttl,
        .new_cas = flags->new_cas,
    };
    struct cache_hit hit;
    enum cache_status status = cache_get(session->ctx, &req, &hit);
    if (status == CACHE_OK)
        put_hit(session, request, flags, &hit);
    else if (status == CACHE_NO_MEMORY)
        answer(session, request, NO_MEMORY);
    else if (status == CACHE_NOT_FOUND && !meta_has(flags, 'q'))
        put_line(session, request, STR("EN"), AFTER_KEY, &no_facts);
}

static const char *prepare_set(struct request *request) {
    static const char modes[] = {[STORE_SET] = 'S',
                                 [STORE_ADD] = 'E',
                                 [STORE_REPLACE] = 'R',
                                 [STORE_APPEND] = 'A',
                                 [STORE_PREPEND] = 'P'};
    struct meta_flags flags;
    const char *error = request->key.name.len > CACHE_KEY_MAX
                            ? BAD_FORMAT
                            : meta_parse(request, AFTER_LENGTH, &flags);
    if (error)
        return error;
    const char *mode = meta_has(&flags, 'M') ? memchr(modes, flags.mode, sizeof modes) : modes;
    if (!mode)
        return "CLIENT_ERROR invalid mode for ms M token";
    struct store_req *store = &request->store;
    store->mode = (enum store_mode)(mode - modes);
    store->create = meta_has(&flags, 'N') && (*mode == 'A' || *mode == 'P');
    store->failure_deletes = true;
    store->flags = flags.client_flags;
    store->exptime = store->create ? flags.create_ttl : flags.ttl;
    store->cas = flags.cas;
    store->new_cas = flags.new_cas;
    bool extends_any_version = store_extends(store) && flags.cas == 0;
    store->compare = meta_has(&flags, 'C') && *mode != 'E' && !extends_any_version;
    store->accept_older = meta_has(&flags, 'I');
    store->binary_key = meta_has(&flags, 'b');
    request->hides_success = meta_has(&flags, 'q');
    return NULL;
}

static void meta_set(struct session *session, struct request *request) {
    struct cache_result result = {.length = (uint32_t)request->store.value.len};
    enum cache_status status = cache_store(session->ctx, &request->store, &result);
    struct cache_item item = {.cas = result.cas, .length = result.length};
    put_status(session, request, status, request->hides_success, AFTER_LENGTH,
               &(struct meta_facts){.letters = META_BIT('c') | META_BIT('s'), .item = &item});
}

static void meta_delete(struct session *session, struct request *request) {
    struct meta_flags flags;
    if (!read_flags(session, request, &flags, NULL))
        return;
    struct delete_req req = {
        .key = &request->key,
        .cas = flags.cas,
        .new_cas = flags.new_cas,
        .exptime = flags.ttl,
        .flags = flags.client_flags,
        /* Under -C every CAS reads 0, so a client that hands that back has seen this item. */
        .compare = meta_has(&flags, 'C') && (settings.cas_enabled || flags.cas != 0),
        .invalidate = meta_has(&flags, 'I'),
        .touch = meta_has(&flags, 'T'),
        .empty = meta_has(&flags, 'x'),
        .command = "md",
    };
    put_status(session, request, cache_delete(session->ctx, &req), meta_has(&flags, 'q'), AFTER_KEY,
               &no_facts);
}

static void put_number(struct session *session, const struct request *request, uint64_t number,
                       const struct meta_facts *facts) {
    session_put(session, STR("VA "));
    buf_put_u64(&session->reply->bytes, facts->item->length);
    put_line(session, request, STR(""), AFTER_KEY, facts);
    buf_put_u64(&session->reply->bytes, number);
    session_put(session, STR("\r\n"));
}

static void meta_arith(struct session *session, struct request *request) {
    struct meta_flags flags;
    if (!read_flags(session, request, &flags, "CLIENT_ERROR invalid or duplicate flag"))
        return;
    struct arith_req req = {
        .key = &request->key,
        .delta = meta_has(&flags, 'D') ? flags.delta : 1,
        .initial = flags.initial,
        .cas = flags.cas,
        .new_cas = flags.new_cas,
        .exptime = flags.ttl,
        .create_exptime = flags.last_ttl,
        .decrement = flags.mode == 'D' || flags.mode == '-',
        .touch = meta_has(&flags, 'T'),
        .create = meta_has(&flags, 'N'),
        .binary_key = meta_has(&flags, 'b'),
    };
    if (meta_has(&flags, 'M') && !req.decrement && flags.mode != 'I' && flags.mode != '+') {
        answer(session, request, "CLIENT_ERROR invalid mode for ma M token");
        return;
    }
    struct cache_result result = {0};
    enum cache_status status = cache_arith(session->ctx, &req, &result);
    struct cache_item item = {
        .cas = result.cas, .expires = result.expires, .length = result.length};
    struct meta_facts facts = {status == CACHE_OK ? META_BIT('c') | META_BIT('t') : 0, &item,
                               result.earlier_expires};
    if (status == CACHE_OK && meta_has(&flags, 'v') && !meta_has(&flags, 'q'))
        put_number(session, request, result.number, &facts);
    else
        put_status(session, request, status, meta_has(&flags, 'q'), AFTER_KEY, &facts);
}

static void put_description(struct session *session, const struct request *request,
                            const struct cache_item *item) {
    struct buf *out = &session->reply->bytes;
    buf_put(out, STR("ME "));
    if (meta_needs_base64(request, item))
        base64_encode(out, item->key);
    else
        buf_put(out, item->key);
    buf_printf(
        out, " exp=%" PRId64 " la=%" PRIu32 " cas=%" PRIu64 " fetch=%s cls=%u size=%" PRIu32 "\r\n",
        cache_ttl(session->ctx, item->expires), item->idle, item->cas, item->fetched ? "yes" : "no",
        item->group, item->size);
}

static void meta_debug(struct session *session, struct request *request) {
    struct meta_flags flags;
    if (!read_flags(session, request, &flags, NULL))
        return;
    struct get_req req = {.key = &request->key, .peek = true, .uncounted = true};
    struct cache_hit hit;
    enum cache_status status = cache_get(session->ctx, &req, &hit);
    stat_add(cache_stats(session->ctx), cmd_meta, status != CACHE_WAIT);
    if (status == CACHE_OK)
        put_description(session, request, &hit.item);
    else if (status != CACHE_WAIT)
        answer(session, request, "EN");
}

static void meta_noop(struct session *session, struct request *request) {
    answer(session, request, "MN");
}

/* The gate must see a base64 key as what it stands for. T, N and R make even a get change its item.
 */
static void refine_demand(struct request *request, struct demand *demand) {
    struct meta_flags flags;
    meta_parse(request, AFTER_KEY, &flags); /* the handler reports a fault, and does nothing else */
    demand->key = request->key.name;
    if (meta_has(&flags, 'T') || meta_has(&flags, 'N') || meta_has(&flags, 'R'))
        demand->access = ACCESS_WRITE;
}

#define META(word, handler, ...)                                                                   \
    COMMAND(word, handler, "<key> <flag>...", .refine = refine_demand, .form = FORM_KEY,           \
            .min_args = 1, .max_args = ANY_ARGS, __VA_ARGS__)

const struct command meta_commands[] = {
    META("mg", meta_get, .access = ACCESS_READ, .kind = KIND_GET),
    COMMAND("ms", meta_set, "<key> <bytes> <flag>...", .access = ACCESS_WRITE, .kind = KIND_SET,
            .form = FORM_STORAGE, .min_args = 2, .max_args = ANY_ARGS, .length_arg = 1,
            .prepare = prepare_set),
    META("md", meta_delete, .access = ACCESS_WRITE, .kind = KIND_DELETE),
    META("ma", meta_arith, .access = ACCESS_WRITE, .kind = KIND_ARITH),
    META("me", meta_debug, .access = ACCESS_READ),
    COMMAND("mn", meta_noop, "", .access = ACCESS_LOGIN),
    {.run = NULL},
};
