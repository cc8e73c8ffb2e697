/* The binary protocol. A packet's lengths are checked once, against its opcode's row, so that
 * handlers can trust them. */
#include "admin/admin.h"
#include "admin/auth.h"
#include "admin/report.h"
#include "base/binary_protocol.h"
#include "base/log.h"
#include "request.h"

#define BODY_MAX GB
/* The expiry with which an increment asks not to create its key. */
#define DO_NOT_CREATE UINT32_MAX

static const char *const status_texts[] = {
    [STATUS_NOT_FOUND] = "Not found",
    [STATUS_EXISTS] = "Data exists for key.",
    [STATUS_TOO_LARGE] = "Too large.",
    [STATUS_INVALID] = "Invalid arguments",
    [STATUS_NOT_STORED] = "Not stored.",
    [STATUS_NOT_NUMERIC] = "Non-numeric server-side value for incr or decr",
    [STATUS_AUTH_FAILED] = "Auth failure.",
    [STATUS_UNKNOWN] = "Unknown command",
    [STATUS_NO_MEMORY] = "Out of memory",
};

static const enum binary_status status_for[] = {
    [CACHE_OK] = STATUS_OK,
    [CACHE_NOT_FOUND] = STATUS_NOT_FOUND,
    [CACHE_NOT_STORED] = STATUS_NOT_STORED,
    [CACHE_EXISTS] = STATUS_EXISTS,
    [CACHE_NOT_NUMERIC] = STATUS_NOT_NUMERIC,
    [CACHE_TOO_LARGE] = STATUS_TOO_LARGE,
    [CACHE_NO_MEMORY] = STATUS_NO_MEMORY,
};

enum presence { ABSENT, REQUIRED, OPTIONAL };

struct opcode {
    const char *name;
    request_handler *run;
    enum access access;
    enum command_kind kind;
    enum presence key;
    uint8_t extras_length;
    bool extras_optional;
    bool has_value;
    bool quiet; /* a get hides its misses, and any other its successes */
    /* For handlers that several opcodes share. */
    enum store_mode mode;
    bool with_key, without_value, decrements, starts_login;
};

static const struct binary_header *header_of(const struct request *request) {
    return (const struct binary_header *)request->raw.at;
}

static uint32_t extras_u32(const struct request *request, size_t offset) {
    uint32_t number;
    memcpy(&number, request->raw.at + sizeof(struct binary_header) + offset, sizeof number);
    return be32toh(number);
}

static uint64_t extras_u64(const struct request *request, size_t offset) {
    return (uint64_t)extras_u32(request, offset) << 32 | extras_u32(request, offset + 4);
}

/* Replies */

struct answer {
    enum binary_status status;
    uint64_t cas;
    struct str extras, key, value;
    size_t value_to_follow;
};

ALWAYS_INLINE void put_answer(struct session *session, const struct request *request,
                              struct answer answer) {
    size_t body = answer.extras.len + answer.key.len + answer.value.len + answer.value_to_follow;
    struct binary_header header = {
        .magic = MAGIC_REPLY,
        .opcode = header_of(request)->opcode,
        .key_length = htobe16((uint16_t)answer.key.len),
        .extras_length = (uint8_t)answer.extras.len,
        .status = htobe16((uint16_t)answer.status),
        .body_length = htobe32((uint32_t)body),
        .opaque = header_of(request)->opaque,
        .cas = htobe64(answer.cas),
    };
    session_put(session, (struct str){(const char *)&header, sizeof header});
    session_put(session, answer.extras);
    session_put(session, answer.key);
    session_put(session, answer.value);
}

static void put_failure(struct session *session, const struct request *request,
                        enum binary_status status) {
    put_answer(session, request,
               (struct answer){.status = status, .value = str_of(status_texts[status])});
}

static void put_outcome(struct session *session, const struct request *request,
                        enum binary_status status, uint64_t cas, struct str value) {
    const struct opcode *opcode = request->command;
    if (status != STATUS_OK)
        put_failure(session, request, status);
    else if (!opcode->quiet)
        put_answer(session, request, (struct answer){.cas = cas, .value = value});
}

static void put_cache_outcome(struct session *session, const struct request *request,
                              enum cache_status status, uint64_t cas, struct str value) {
    if (status != CACHE_WAIT)
        put_outcome(session, request, status_for[status], cas, value);
}

void binary_refusal(struct buf *out, struct str request, enum binary_refusal refusal) {
    struct binary_header header = {0};
    if (request.len >= offsetof(struct binary_header, cas))
        memcpy(&header, request.at, offsetof(struct binary_header, cas));
    header = (struct binary_header){
        .magic = MAGIC_REPLY,
        .opcode = header.opcode,
        .status = htobe16(refusal == REFUSE_TOO_LARGE ? STATUS_TOO_LARGE : STATUS_INVALID),
        .opaque = header.opaque,
    };
    buf_put(out, (struct str){(const char *)&header, sizeof header});
}

/* Handlers */

static void put_hit(struct session *session, const struct request *request,
                    const struct cache_hit *hit) {
    const struct opcode *opcode = request->command;
    uint32_t flags = htobe32(hit->item.flags);
    put_answer(session, request,
               (struct answer){.cas = hit->item.cas,
                               .extras = {(const char *)&flags, sizeof flags},
                               .key = opcode->with_key ? hit->item.key : STR(""),
                               .value_to_follow = opcode->without_value ? 0 : hit->item.length});
    if (!opcode->without_value)
        session_put_value(session, hit);
}

HOT_PATH static void binary_get(struct session *session, struct request *request) {
    const struct opcode *opcode = request->command;
    struct get_req get = {
        .key = &request->key,
        .with_value = !opcode->without_value,
        .touch = opcode->extras_length > 0,
        .exptime = opcode->extras_length > 0 ? extras_u32(request, 0) : 0,
    };
    struct cache_hit hit;
    enum cache_status status = cache_get(session->ctx, &get, &hit);
    if (status == CACHE_OK)
        put_hit(session, request, &hit);
    else if (status == CACHE_WAIT || (status == CACHE_NOT_FOUND && opcode->quiet))
        return;
    else if (status == CACHE_NOT_FOUND && opcode->with_key)
        put_answer(session, request,
                   (struct answer){.status = STATUS_NOT_FOUND, .key = request->key.name});
    else
        put_failure(session, request, status_for[status]);
}

static void prepare_store(struct request *request) {
    const struct opcode *opcode = request->command;
    request->store = (struct store_req){
        .key = &request->key,
        .value = request->store.value,
        .mode = opcode->mode,
        .flags = opcode->extras_length > 0 ? extras_u32(request, 0) : 0,
        .exptime = opcode->extras_length > 0 ? extras_u32(request, 4) : 0,
        .cas = be64toh(header_of(request)->cas),
        .compare = header_of(request)->cas != 0,
    };
}

static void binary_store(struct session *session, struct request *request) {
    struct cache_result result = {0};
    enum cache_status status = cache_store(session->ctx, &request->store, &result);
    if (status == CACHE_NOT_STORED && request->store.mode == STORE_ADD)
        status = CACHE_EXISTS;
    else if (status == CACHE_NOT_STORED && request->store.mode == STORE_REPLACE)
        status = CACHE_NOT_FOUND;
    put_cache_outcome(session, request, status, result.cas, STR(""));
}

static void binary_delete(struct session *session, struct request *request) {
    uint64_t cas = be64toh(header_of(request)->cas);
    struct delete_req delete = {.key = &request->key, .cas = cas, .compare = cas != 0};
    put_cache_outcome(session, request, cache_delete(session->ctx, &delete), 0, STR(""));
}

static void binary_arith(struct session *session, struct request *request) {
    const struct opcode *opcode = request->command;
    struct arith_req arith = {
        .key = &request->key,
        .delta = extras_u64(request, 0),
        .initial = extras_u64(request, 8),
        .cas = be64toh(header_of(request)->cas),
        .create_exptime = extras_u32(request, 16),
        .create = extras_u32(request, 16) != DO_NOT_CREATE,
        .decrement = opcode->decrements,
    };
    struct cache_result result = {0};
    enum cache_status status = cache_arith(session->ctx, &arith, &result);
    uint64_t number = htobe64(result.number);
    put_cache_outcome(session, request, status, result.cas,
                      (struct str){(char *)&number, sizeof number});
}

static void binary_flush(struct session *session, struct request *request) {
    int64_t delay = header_of(request)->extras_length > 0 ? extras_u32(request, 0) : 0;
    put_outcome(session, request, admin_flush(session, delay) ? STATUS_OK : STATUS_AUTH_FAILED, 0,
                STR(""));
}

static void binary_noop(struct session *session, struct request *request) {
    put_outcome(session, request, STATUS_OK, 0, STR(""));
}

static void binary_version(struct session *session, struct request *request) {
    put_outcome(session, request, STATUS_OK, 0, STR(PROTOCOL_LEVEL));
}

static void binary_quit(struct session *session, struct request *request) {
    binary_noop(session, request);
    session_close(session, false);
}

/* The request that a report answers. */
struct packet {
    struct session *session;
    const struct request *request;
};

static void put_stat(void *context, struct str name, struct str value) {
    const struct packet *packet = context;
    put_answer(packet->session, packet->request, (struct answer){.key = name, .value = value});
}

static void binary_stat(struct session *session, struct request *request) {
    struct str subject = request_key(request);
    bool known = report_pairs(session, subject, put_stat, &(struct packet){session, request});
    put_outcome(session, request, known ? STATUS_OK : STATUS_NOT_FOUND, 0, STR(""));
}

static void binary_mechanisms(struct session *session, struct request *request) {
    if (auth_required())
        put_outcome(session, request, STATUS_OK, 0, auth_mechanisms());
    else
        put_failure(session, request, STATUS_UNKNOWN);
}

static void binary_login(struct session *session, struct request *request) {
    const struct opcode *opcode = request->command;
    if (!auth_required()) {
        put_failure(session, request, STATUS_UNKNOWN);
        return;
    }
    struct str challenge = STR("");
    enum auth_result result = auth_step(session, opcode->starts_login ? &request->key.name : NULL,
                                        request->store.value, &challenge);
    if (result == AUTH_CONTINUE)
        put_answer(session, request,
                   (struct answer){.status = STATUS_AUTH_CONTINUE, .value = challenge});
    else if (result != AUTH_WAIT)
        put_outcome(session, request, result == AUTH_GRANTED ? STATUS_OK : STATUS_AUTH_FAILED, 0,
                    STR("Authenticated"));
}

/* An opcode and its quiet form. */
#define PAIR(loud, silent, ...) [loud] = {__VA_ARGS__}, [silent] = {__VA_ARGS__, .quiet = true}
#define ON_KEY(name, handler, access, kind) name, handler, access, kind, .key = REQUIRED
#define GETS ON_KEY("get", binary_get, ACCESS_READ, KIND_GET)
#define TOUCHES(name, kind) ON_KEY(name, binary_get, ACCESS_WRITE, kind), .extras_length = 4
#define STORES(name, how)                                                                          \
    ON_KEY(name, binary_store, ACCESS_WRITE, KIND_SET), .has_value = true, .mode = (how)
#define COUNTS(name) ON_KEY(name, binary_arith, ACCESS_WRITE, KIND_ARITH), .extras_length = 20
#define LOGS_IN "login", binary_login, ACCESS_ANYONE, .key = REQUIRED, .has_value = true

static const struct opcode opcodes[] = {
    PAIR(OPCODE_GET, OPCODE_GETQ, GETS),
    PAIR(OPCODE_GETK, OPCODE_GETKQ, GETS, .with_key = true),
    PAIR(OPCODE_GAT, OPCODE_GATQ, TOUCHES("gat", KIND_GET)),
    PAIR(OPCODE_GATK, OPCODE_GATKQ, TOUCHES("gat", KIND_GET), .with_key = true),
    [OPCODE_TOUCH] = {TOUCHES("touch", KIND_TOUCH), .without_value = true},
    PAIR(OPCODE_SET, OPCODE_SETQ, STORES("set", STORE_SET), .extras_length = 8),
    PAIR(OPCODE_ADD, OPCODE_ADDQ, STORES("add", STORE_ADD), .extras_length = 8),
    PAIR(OPCODE_REPLACE, OPCODE_REPLACEQ, STORES("replace", STORE_REPLACE), .extras_length = 8),
    PAIR(OPCODE_APPEND, OPCODE_APPENDQ, STORES("append", STORE_APPEND)),
    PAIR(OPCODE_PREPEND, OPCODE_PREPENDQ, STORES("prepend", STORE_PREPEND)),
    PAIR(OPCODE_DELETE, OPCODE_DELETEQ, ON_KEY("delete", binary_delete, ACCESS_WRITE, KIND_DELETE)),
    PAIR(OPCODE_INCREMENT, OPCODE_INCREMENTQ, COUNTS("incr")),
    PAIR(OPCODE_DECREMENT, OPCODE_DECREMENTQ, COUNTS("decr"), .decrements = true),
    PAIR(OPCODE_FLUSH, OPCODE_FLUSHQ, "flush_all", binary_flush, ACCESS_ADMIN, .extras_length = 4,
         .extras_optional = true),
    PAIR(OPCODE_QUIT, OPCODE_QUITQ, "quit", binary_quit, .access = ACCESS_LOGIN),
    [OPCODE_NOOP] = {"noop", binary_noop, .access = ACCESS_LOGIN},
    [OPCODE_VERSION] = {"version", binary_version, .access = ACCESS_ANYONE},
    [OPCODE_STAT] = {"stats", binary_stat, ACCESS_REPORT, .key = OPTIONAL},
    [OPCODE_SASL_LIST] = {"mechanisms", binary_mechanisms, .access = ACCESS_ANYONE},
    [OPCODE_SASL_AUTH] = {LOGS_IN, .starts_login = true},
    [OPCODE_SASL_STEP] = {LOGS_IN},
};

/* Decoding */

static void hang_up(struct session *session, struct request *request) {
    (void)request;
    session_close(session, true);
}

static void answer_unknown(struct session *session, struct request *request) {
    put_failure(session, request, STATUS_UNKNOWN);
}

static void close_with(struct session *session, struct request *request,
                       enum binary_status status) {
    put_failure(session, request, status);
    session_close(session, true);
}

static void close_as_unknown(struct session *session, struct request *request) {
    close_with(session, request, STATUS_UNKNOWN);
}

static void close_as_invalid(struct session *session, struct request *request) {
    close_with(session, request, STATUS_INVALID);
}

static void refuse_before_login(struct session *session, struct request *request) {
    close_with(session, request, STATUS_AUTH_FAILED);
}

/* The handler of a packet that its header alone decides, or NULL if it is well formed. */
static request_handler *find_fault(const struct session *session,
                                   const struct binary_header *header) {
    size_t key = be16toh(header->key_length);
    size_t body = be32toh(header->body_length);
    if (header->magic != MAGIC_REQUEST)
        return hang_up;
    if (key + header->extras_length > body)
        return close_as_unknown;
    if (key > CACHE_KEY_MAX || body > BODY_MAX + CACHE_KEY_MAX)
        return close_as_invalid;
    if (header->opcode >= COUNT_OF(opcodes) || !opcodes[header->opcode].run)
        return answer_unknown;
    const struct opcode *opcode = &opcodes[header->opcode];
    bool before_login = opcode->access == ACCESS_ANYONE;
    if (!session->logged_in && !before_login)
        return refuse_before_login;
    bool extras_fit = header->extras_length == opcode->extras_length ||
                      (header->extras_length == 0 && opcode->extras_optional);
    bool key_fits = opcode->key == OPTIONAL || (key > 0) == (opcode->key == REQUIRED);
    size_t value_max = !opcode->has_value ? 0 : before_login ? LOGIN_BYTES_MAX : BODY_MAX;
    bool value_fits = body - key - header->extras_length <= value_max;
    return extras_fit && key_fits && value_fits ? NULL : close_as_invalid;
}

static enum decoded decode(const struct session *session, struct decoder *decoder,
                           struct str *input, struct request *request) {
    const struct binary_header *header = (const struct binary_header *)input->at;
    if (input->len < sizeof *header)
        return DECODED_NOTHING;
    size_t size = sizeof *header + be32toh(header->body_length);
    request->raw = (struct str){input->at, sizeof *header};
    request->run = find_fault(session, header);
    if (request->run) {
        request->command = NULL;
        request->before_login = request->run == hang_up;
        decoder->skip = size;
        return DECODED_REQUEST;
    }

    const struct opcode *opcode = request->command = &opcodes[header->opcode];
    size_t key_length = be16toh(header->key_length);
    size_t before_value = sizeof *header + header->extras_length + key_length;
    if (input->len < before_value)
        return DECODED_NOTHING;
    request->run = opcode->run;
    request->before_login = opcode->access == ACCESS_ANYONE;
    request->key.name = (struct str){input->at + before_value - key_length, key_length};
    request->store.value = (struct str){NULL, size - before_value};
    if (opcode->run == binary_store) {
        prepare_store(request);
        if (!cache_fits(key_length, size - before_value, request->store.flags)) {
            decoder->skip = size;
            return DECODED_REQUEST;
        }
    }
    request->decode_ending = NULL;
    *input = str_skip(*input, before_value);
    return opcode->has_value ? DECODED_HEAD : DECODED_REQUEST;
}

/* Access */

static struct demand find_demand(struct decoder *decoder, struct str input,
                                 struct request *request) {
    (void)decoder, (void)input;
    const struct opcode *opcode = request->command;
    if (!opcode) /* a faulty packet, which is only answered */
        return (struct demand){.access = ACCESS_LOGIN};
    if (opcode->run == binary_stat)
        return (struct demand){.access = report_access(request_key(request)), .key = STR("")};
    return (struct demand){.access = opcode->access, .key = request_key(request)};
}

static void pass_over(struct decoder *decoder, const struct request *request,
                      enum decoded decoded) {
    if (decoded == DECODED_HEAD)
        decoder->skip = request->store.value.len;
}

static void deny(struct session *session, const struct request *request, const char *reason) {
    put_answer(session, request,
               (struct answer){.status = STATUS_AUTH_FAILED, .value = str_of(reason)});
}

/* Logs */

static struct command_label label_request(const struct request *request) {
    const struct opcode *opcode = request->command;
    if (!opcode)
        return (struct command_label){"invalid", KIND_OTHER, STR("")};
    /* The other opcodes use the key's place for a mechanism or a subject. */
    return (struct command_label){opcode->name, opcode->kind,
                                  opcode->kind == KIND_OTHER ? STR("") : request_key(request)};
}

static void log_request(const struct session *session, const struct request *request) {
    log_bytes(request->key.name, "<%d opcode 0x%02x", session->client.id,
              header_of(request)->opcode);
}

const struct protocol binary_protocol = {
    .decode = decode,
    .demand = find_demand,
    .pass_over = pass_over,
    .deny = deny,
    .refuse_before_login = refuse_before_login,
    .label = label_request,
    .log = log_request,
};
