/* The classic text commands: from arguments to the cache's requests, and from its answers
 * to lines. */
#include "admin/admin.h"
#include "admin/audit.h"
#include "admin/auth.h"
#include "command.h"

/* "VALUE", a key, three numbers, the blanks between them and CRLF. */
#define VALUE_LINE_MAX (5 + CACHE_KEY_MAX + 3 * U64_DIGITS + 4 + 2)
/* That line, the value with its CRLF, and END. */
#define GLIMPSED_HIT_MAX (VALUE_LINE_MAX + CACHE_GLIMPSE_MAX + 2 + 5)

ALWAYS_INLINE void answer_status(struct session *session, const struct request *request,
                                 enum cache_status status, const char *success) {
    static const char *const failures[] = {
        [CACHE_NOT_FOUND] = "NOT_FOUND", [CACHE_NOT_STORED] = "NOT_STORED",
        [CACHE_EXISTS] = "EXISTS",       [CACHE_NOT_NUMERIC] = NOT_NUMERIC,
        [CACHE_TOO_LARGE] = TOO_LARGE,   [CACHE_NO_MEMORY] = NO_MEMORY,
    };
    if (status == CACHE_OK)
        answer(session, request, success);
    else if (status != CACHE_WAIT)
        answer(session, request, failures[status]);
}

ALWAYS_INLINE char *format_value_line(char *at, const struct cache_item *item, bool with_cas) {
    at = mempcpy(at, "VALUE ", 6);
    at = str_copy(at, item->key);
    *at++ = ' ';
    at = format_u64(at, item->flags);
    *at++ = ' ';
    at = format_u64(at, item->length);
    if (with_cas) {
        *at++ = ' ';
        at = format_u64(at, item->cas);
    }
    return mempcpy(at, "\r\n", 2);
}

/* For a value that is not pinned. */
ALWAYS_INLINE char *format_hit(char *at, const struct cache_hit *hit, bool with_cas) {
    at = format_value_line(at, &hit->item, with_cas);
    return str_copy(str_copy(at, hit->value.segment), STR("\r\n"));
}

ALWAYS_INLINE void put_hit(struct session *session, const struct cache_hit *hit, bool with_cas) {
    struct buf *out = &session->reply->bytes;
    bool pinned = hit->value.pinned != NULL;
    char *start = buf_reserve(out, VALUE_LINE_MAX + (pinned ? 0 : hit->item.length + 2));
    if (likely(start)) {
        char *end = unlikely(pinned) ? format_value_line(start, &hit->item, with_cas)
                                     : format_hit(start, hit, with_cas);
        out->len += (size_t)(end - start);
    }
    if (unlikely(pinned)) {
        session_put_value(session, hit);
        session_put(session, STR("\r\n"));
    }
}

/* Runs once for each key. */
ALWAYS_INLINE void retrieve(struct session *session, const struct request *request, bool with_cas,
                            bool touch) {
    struct get_req get = {
        .key = &request->key,
        .with_value = true,
        .touch = touch,
        .exptime = request->store.exptime,
    };
    struct cache_hit hit;
    enum cache_status status =
        request->key.name.len > 0 ? cache_get(session->ctx, &get, &hit) : CACHE_NOT_FOUND;
    if (status == CACHE_OK)
        put_hit(session, &hit, with_cas);
    if (request->ends_list && status != CACHE_WAIT)
        session_put(session, STR("END\r\n"));
}

/* The commonest command has a copy of its own, from which the compiler drops every option. */
HOT_PATH void text_get(struct session *session, struct request *request) {
    retrieve(session, request, false, false);
}

/* Stops at a request that is no plain hit, or that ends a timed command, or whose reply might not
 * fit the buffer. */
OUT_OF_LINE HOT_PATH size_t text_serve_hits(struct session *session, const struct request *requests,
                                            size_t count) {
    struct buf *out = &session->reply->bytes;
    if (!buf_reserve(out, GLIMPSED_HIT_MAX))
        return 0;
    char *at = out->data + out->len;
    const char *end = at + MIN(session->reply_limit - reply_size(session->reply),
                               out->cap - out->len - GLIMPSED_HIT_MAX + 1);
    struct cache_ctx *ctx = session->ctx;
    bool timed = session->timing.since_ns != 0;
    size_t done = 0;
    for (; done < count && likely(requests[done].run == text_get && at < end); done++) {
        const struct request *request = &requests[done];
        struct cache_hit hit;
        struct cache_glimpse glimpse;
        requests_prefetch_ahead(requests, done, count);
        if (unlikely(timed && request->ends_list) ||
            unlikely(!cache_glimpse(ctx, &request->key, &hit, &glimpse)))
            break;
        char *after = format_hit(at, &hit, false);
        if (unlikely(!cache_confirm(ctx, &request->key, &hit, &glimpse)))
            break;
        at = request->ends_list ? str_copy(after, STR("END\r\n")) : after;
    }
    out->len = (size_t)(at - out->data);
    return done;
}

static void text_retrieve(struct session *session, struct request *request) {
    const struct command *command = request->command;
    retrieve(session, request, command->with_cas, command->touches);
}

HOT_PATH static const char *prepare_store(struct request *request) {
    const struct command *command = request->command;
    struct store_req *store = &request->store;
    store->mode = command->mode;
    store->compare = command->with_cas;
    bool valid = request->key.name.len <= CACHE_KEY_MAX &&
                 parse_u32(request->args[1], &store->flags) &&
                 parse_exptime(request->args[2], &store->exptime) &&
                 (!store->compare || str_to_u64(request->args[4], &store->cas));
    return valid ? NULL : BAD_FORMAT;
}

HOT_PATH static void text_store(struct session *session, struct request *request) {
    struct cache_result result;
    answer_status(session, request, cache_store(session->ctx, &request->store, &result), "STORED");
}

void text_login(struct session *session, struct request *request) {
    struct str password = request->store.value;
    struct str user = str_cut(&password, ' ');
    if (user.len == request->store.value.len) {
        answer(session, request, "CLIENT_ERROR bad authentication token format");
        return;
    }
    bool granted = auth_by_password(session, user, password);
    answer(session, request, granted ? "STORED" : "CLIENT_ERROR authentication failure");
}

static void text_touch(struct session *session, struct request *request) {
    int64_t exptime;
    if (parse_exptime(request->args[1], &exptime))
        answer_status(session, request, cache_touch(session->ctx, &request->key, exptime),
                      "TOUCHED");
    else
        answer(session, request, BAD_EXPTIME);
}

static void text_delete(struct session *session, struct request *request) {
    struct delete_req delete = {.key = &request->key};
    /* Old clients send a delay, which is ignored. Any other word may be the rest of a key with a
     * space in it, and then the wrong item would go. */
    if (request->arg_count == 1 || str_to_i64(request->args[1], &(int64_t){0}))
        answer_status(session, request, cache_delete(session->ctx, &delete), "DELETED");
    else
        answer(session, request, BAD_FORMAT ".  Usage: delete <key> [noreply]");
}

HOT_PATH static void text_arith(struct session *session, struct request *request) {
    const struct command *command = request->command;
    struct arith_req arith = {.key = &request->key, .decrement = command->decrements};
    struct cache_result result = {0};
    if (!str_to_u64(request->args[1], &arith.delta)) {
        answer(session, request, "CLIENT_ERROR invalid numeric delta argument");
        return;
    }
    enum cache_status status = cache_arith(session->ctx, &arith, &result);
    if (status == CACHE_OK && !request->quiet)
        buf_put_u64(&session->reply->bytes, result.number);
    answer_status(session, request, status, "");
}

static void text_flush(struct session *session, struct request *request) {
    int64_t exptime = 0;
    if (request->arg_count > 0 && !parse_exptime(request->args[0], &exptime))
        answer(session, request, BAD_EXPTIME);
    else if (admin_flush(session, exptime))
        answer(session, request, "OK");
    else
        answer(session, request, "CLIENT_ERROR flush_all not allowed");
}

static void text_verbosity(struct session *session, struct request *request) {
    uint32_t level;
    bool valid = parse_u32(request->args[0], &level);
    if (valid) {
        settings.verbosity = MIN(level, 2);
        audit(AUDIT_VERBOSITY, session, "verbosity level=%u", MIN(level, 2));
    }
    answer(session, request, valid ? "OK" : BAD_FORMAT);
}

static void text_version(struct session *session, struct request *request) {
    answer(session, request, "VERSION " PROTOCOL_LEVEL);
}

static void text_help(struct session *session, struct request *request) {
    bool known = command_help(&session->reply->bytes, request->args[0]);
    answer(session, request, known ? "END" : "CLIENT_ERROR no such command; help lists them");
}

static void text_quit(struct session *session, struct request *request) {
    (void)request;
    session_close(session, false);
}

#define RETRIEVAL(word, arguments, ...)                                                            \
    COMMAND(word, text_retrieve, arguments, .kind = KIND_GET, .form = FORM_KEY_LIST, __VA_ARGS__)
#define STORAGE(word, more_arguments, count, ...)                                                  \
    COMMAND(word, text_store, "<key> <flags> <exptime> <bytes>" more_arguments,                    \
            .access = ACCESS_WRITE, .kind = KIND_SET, .form = FORM_STORAGE, .min_args = 4,         \
            .max_args = (count), .noreply = true, .length_arg = 3, .prepare = prepare_store,       \
            __VA_ARGS__)
#define KEYED(word, handler, arguments, least, ...)                                                \
    COMMAND(word, handler, arguments, .access = ACCESS_WRITE, .form = FORM_KEY,                    \
            .min_args = (least), .max_args = 2, .noreply = true, __VA_ARGS__)

const struct command classic_commands[] = {
    COMMAND("get", text_get, "<key>...", .access = ACCESS_READ, .kind = KIND_GET,
            .form = FORM_KEY_LIST),
    STORAGE("set", "", 4, .mode = STORE_SET),
    RETRIEVAL("gets", "<key>...", .access = ACCESS_READ, .with_cas = true),
    RETRIEVAL("gat", "<exptime> <key>...", .access = ACCESS_WRITE, .touches = true),
    RETRIEVAL("gats", "<exptime> <key>...", .access = ACCESS_WRITE, .touches = true,
              .with_cas = true),
    STORAGE("add", "", 4, .mode = STORE_ADD),
    STORAGE("replace", "", 4, .mode = STORE_REPLACE),
    STORAGE("append", "", 4, .mode = STORE_APPEND),
    STORAGE("prepend", "", 4, .mode = STORE_PREPEND),
    STORAGE("cas", " <cas>", 5, .mode = STORE_REPLACE, .with_cas = true),
    KEYED("delete", text_delete, "<key>", 1, .kind = KIND_DELETE),
    KEYED("touch", text_touch, "<key> <exptime>", 2, .kind = KIND_TOUCH),
    KEYED("incr", text_arith, "<key> <amount>", 2, .kind = KIND_ARITH),
    KEYED("decr", text_arith, "<key> <amount>", 2, .kind = KIND_ARITH, .decrements = true),
    COMMAND("flush_all", text_flush, "[delay]", .access = ACCESS_ADMIN, .max_args = ANY_ARGS,
            .noreply = true),
    COMMAND("verbosity", text_verbosity, "<level>", .access = ACCESS_ADMIN, .min_args = 1,
            .max_args = 1, .noreply = true),
    /* libmemcached's memccapable insists that version ignores its arguments. */
    COMMAND("version", text_version, "", .access = ACCESS_LOGIN, .max_args = ANY_ARGS),
    COMMAND("help", text_help, "[command]", .access = ACCESS_LOGIN, .max_args = ANY_ARGS),
    COMMAND("quit", text_quit, "", .access = ACCESS_LOGIN),
    {.run = NULL},
};
