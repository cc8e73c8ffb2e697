/* Cuts text input into requests. A faulty request becomes one that answers with an error, so it
 * keeps its place among the replies. */
#include "command.h"

#include "base/log.h"

#define LINE_BYTES_MAX 2048
/* A get's line has no limit. Up to this length it is checked whole before any key is looked up;
 * a longer one is served in parts as it arrives. */
#define KEY_LIST_PART (64 * KB)
#define DECLARED_LENGTH_MAX (INT32_MAX - 2)
/* With its line end, so one letter or none. */
#define LINE_BYTES_MIN 4

static const struct command *const command_tables[] = {classic_commands, meta_commands,
                                                       admin_commands};

/* An open hash table of all commands, by the first and last letters and the length. */
static const struct command *command_index[256];

static uint8_t index_slot(struct str name) {
    return (uint8_t)((name.at[0] & 31) * 31 + (name.at[name.len - 1] & 31) * 5 + name.len);
}

__attribute__((constructor)) static void index_commands(void) {
    for (size_t i = 0; i < COUNT_OF(command_tables); i++) {
        for (const struct command *command = command_tables[i]; command->run; command++) {
            uint8_t slot = index_slot(command->name);
            while (command_index[slot])
                slot++;
            command_index[slot] = command;
        }
    }
}

static const struct command *find_command(struct str name) {
    if (name.len == 0)
        return NULL;
    uint8_t slot = index_slot(name);
    while (command_index[slot] && !str_eq_nocase(name, command_index[slot]->name))
        slot++;
    return command_index[slot];
}

static void put_usage(struct buf *out, const struct command *command) {
    buf_printf(out, "%s%s%s%s\r\n", command->name.at, *command->usage ? " " : "", command->usage,
               command->noreply ? " [noreply]" : "");
}

bool command_help(struct buf *out, struct str name) {
    const struct command *named = find_command(name);
    if (named)
        put_usage(out, named);
    for (size_t i = 0; name.len == 0 && i < COUNT_OF(command_tables); i++) {
        for (const struct command *command = command_tables[i]; command->run; command++)
            put_usage(out, command);
    }
    return named || name.len == 0;
}

/* Stock takes a plus sign in flags and times, though not in lengths. */
static struct str without_plus(struct str text) {
    return text.len > 1 && text.at[0] == '+' && text.at[1] != '-' ? str_skip(text, 1) : text;
}

bool parse_u32(struct str text, uint32_t *number) {
    uint64_t wide;
    if (!str_to_u64(without_plus(text), &wide) || wide > UINT32_MAX)
        return false;
    *number = (uint32_t)wide;
    return true;
}

bool parse_exptime(struct str text, int64_t *exptime) {
    if (!str_to_i64(without_plus(text), exptime) || *exptime < INT32_MIN || *exptime > UINT32_MAX)
        return false;
    /* libmemcached prints a negative number as unsigned. */
    if (*exptime > UINT32_MAX - CACHE_RELATIVE_MAX)
        *exptime = -1;
    return true;
}

/* Faults */

static void answer_error(struct session *session, struct request *request) {
    answer(session, request, request->error);
}

static void answer_usage(struct session *session, struct request *request) {
    session_put(session, STR(BAD_FORMAT ".  Usage: "));
    put_usage(&session->reply->bytes, request->command);
}

static void answer_error_and_close(struct session *session, struct request *request) {
    request->quiet = false;
    if (request->error)
        answer_error(session, request);
    session_close(session, true);
}

static enum decoded fail(struct request *request, const char *error) {
    request->run = answer_error;
    request->error = error;
    request->key.name.len = 0;
    return DECODED_REQUEST;
}

/* Only a person leaves out a classic command's arguments, and is shown its form. The meta commands'
 * errors are part of their protocol. */
static enum decoded fail_for_lack_of_arguments(struct request *request) {
    const struct command *command = request->command;
    fail(request, BAD_FORMAT);
    if (command->max_args != ANY_ARGS)
        request->run = answer_usage;
    return DECODED_REQUEST;
}

/* For when we cannot tell where the next request begins. */
static enum decoded fail_and_close(struct request *request, const char *error) {
    fail(request, error);
    request->run = answer_error_and_close;
    return DECODED_REQUEST;
}

static void abandon_key_list(struct decoder *decoder) {
    decoder->key_list = NULL;
    decoder->skip_line = true;
}

/* Lists of keys */

static struct str without_cr(struct str line) {
    line.len -= line.len > 0 && line.at[line.len - 1] == '\r';
    return line;
}

/* Hops from space to space, as far each time as a key may reach. */
static bool has_long_token(struct str text) {
    while (text.len > CACHE_KEY_MAX) {
        const char *space = memrchr(text.at, ' ', CACHE_KEY_MAX + 1);
        if (!space)
            return true;
        text = str_skip(text, (size_t)(space + 1 - text.at));
    }
    return false;
}

static bool check_keys(struct decoder *decoder, struct str keys, bool more) {
    if (has_long_token(keys))
        return false;
    while (more && keys.len > 0 && keys.at[keys.len - 1] != ' ')
        keys.len--; /* the last key may be cut short */
    while (!more && keys.len > 0 && keys.at[keys.len - 1] == ' ')
        keys.len--;
    decoder->checked = (uint32_t)keys.len;
    decoder->more_keys = more;
    decoder->gated = false;
    return true;
}

/* The start of `input`, up to the line's end or KEY_LIST_PART. False if neither has arrived. */
static bool take_line(struct str input, struct str *line, bool *complete) {
    size_t length = MIN(input.len, KEY_LIST_PART);
    const char *end = memchr(input.at, '\n', length);
    *complete = end != NULL;
    *line = without_cr((struct str){input.at, end ? (size_t)(end - input.at) : length});
    return end || length == KEY_LIST_PART;
}

static void make_key_request(const struct decoder *decoder, struct str key,
                             struct request *request) {
    request->key.name = key;
    request->raw.len = 0; /* the first key's request logs the line */
    request->command = decoder->key_list;
    request->run = decoder->key_list->run;
    request->store.exptime = decoder->exptime;
}

/* Moves the input on to `keys`, which are what is left of those that were checked. */
static void advance_key_list(struct decoder *decoder, struct str *input, struct str keys) {
    *input = str_skip(*input, decoder->checked - keys.len);
    decoder->checked = (uint32_t)keys.len;
}

/* Nothing can be wrong with these keys, and none of them ends the list: that is left for the last.
 */
HOT_PATH static size_t decode_middle_keys(struct decoder *decoder, struct str *input,
                                          struct request *requests, size_t most) {
    const struct decoder list = *decoder;
    struct str keys = {input->at, list.checked};
    struct str found[CACHE_BATCH + 1];
    size_t count = str_split(keys, input->at + input->len, found, most + 1);
    if (count-- == 0)
        return 0;
    for (size_t i = 0; i < count; i++) {
        make_key_request(&list, found[i], &requests[i]);
        requests[i].quiet = requests[i].before_login = requests[i].ends_list = false;
    }
    advance_key_list(decoder, input, str_skip(keys, (size_t)(found[count].at - keys.at)));
    return count;
}

OUT_OF_LINE static enum decoded decode_key(struct decoder *decoder, struct str *input,
                                           struct request *request) {
    if (decoder->checked == 0) {
        struct str keys;
        bool complete;
        if (!take_line(*input, &keys, &complete))
            return DECODED_NOTHING;
        if (!check_keys(decoder, keys, !complete)) {
            request->raw = keys;
            abandon_key_list(decoder);
            return fail(request, BAD_FORMAT);
        }
    }
    struct str keys = {input->at, decoder->checked};
    make_key_request(decoder, str_token(&keys), request);
    advance_key_list(decoder, input, keys);
    request->ends_list = keys.len == 0 && !decoder->more_keys;
    if (request->ends_list) {
        decoder->key_list = NULL;
        if (input->len >= 2 && memcmp(input->at, "\r\n", 2) == 0)
            *input = str_skip(*input, 2);
        else
            str_cut(input, '\n');
    }
    return DECODED_REQUEST;
}

/* Most gets are for one key, and need no list. Returns false if this one does. */
static bool decode_sole_key(struct decoder *decoder, struct request *request, struct str keys) {
    const struct command *command = request->command;
    struct str key = str_token(&keys);
    if (keys.len > 0 || key.len == 0 || key.len > CACHE_KEY_MAX || command->touches)
        return false;
    request->key.name = key;
    request->run = command->run;
    decoder->gated = false;
    return true;
}

OUT_OF_LINE static enum decoded begin_key_list(struct decoder *decoder, struct str *input,
                                               struct request *request, struct str keys,
                                               bool complete) {
    const struct command *command = request->command;
    struct str line = request->raw;
    struct str exptime = command->touches ? str_token(&keys) : STR("");
    const char *error = NULL;
    if (!check_keys(decoder, keys, !complete) || decoder->checked == 0)
        error = BAD_FORMAT;
    else if (command->touches && !parse_exptime(exptime, &decoder->exptime))
        error = BAD_EXPTIME;
    if (error) {
        abandon_key_list(decoder);
        return fail(request, error);
    }
    decoder->key_list = command;
    *input = str_skip(*input, (size_t)(keys.at - input->at));
    decode_key(decoder, input, request);
    request->raw = line;
    return DECODED_REQUEST;
}

/* Data blocks */

/* Whether the line ends in flags, expiry and length, as it does when a key holds spaces. */
static bool ends_like_a_store(const struct request *request) {
    int64_t number = 0;
    for (unsigned i = request->arg_count - 3; i < request->arg_count; i++) {
        if (!str_to_i64(request->args[i], &number))
            return request->arg_count >= REQUEST_ARGS_MAX - 1;
    }
    return number >= 0;
}

static const char *prepare_store(const struct session *session, struct request *request) {
    const struct command *command = request->command;
    if (session->logged_in)
        return command->prepare(request);
    request->before_login = str_eq(command->name, STR("set"));
    request->quiet = false;
    request->run = text_login;
    return request->store.value.len > LOGIN_BYTES_MAX ? "CLIENT_ERROR auth token too long" : NULL;
}

static bool decode_crlf(struct str *input, struct request *request) {
    if (input->len < 2)
        return false;
    if (memcmp(input->at, "\r\n", 2) != 0)
        fail(request, "CLIENT_ERROR bad data chunk");
    *input = str_skip(*input, 2);
    return true;
}

/* A person's terminal ends lines with a bare LF, and then the block may end in one too. */
static bool decode_lf_or_crlf(struct str *input, struct request *request) {
    if (!str_starts_with(*input, STR("\n")))
        return decode_crlf(input, request);
    *input = str_skip(*input, 1);
    return true;
}

static void pass_over_block(struct decoder *decoder, const struct request *request) {
    decoder->skip_line = request->decode_ending == decode_lf_or_crlf;
    decoder->skip = request->store.value.len + (decoder->skip_line ? 0 : 2);
}

static enum decoded decode_block(const struct session *session, struct decoder *decoder,
                                 struct request *request, bool bare_lf) {
    const struct command *command = request->command;
    bool surplus = request->arg_count > command->max_args;
    uint64_t length;
    if (request->arg_count <= command->length_arg ||
        !str_to_u64(request->args[command->length_arg], &length) || length > DECLARED_LENGTH_MAX) {
        request->quiet = false;
        return surplus && ends_like_a_store(request) ? fail_and_close(request, BAD_FORMAT)
                                                     : fail(request, BAD_FORMAT);
    }
    if (surplus)
        return fail_and_close(request, BAD_FORMAT);

    request->store = (struct store_req){.key = &request->key, .value = {NULL, length}};
    request->decode_ending = bare_lf ? decode_lf_or_crlf : decode_crlf;
    const char *error = prepare_store(session, request);
    if (error ||
        (session->logged_in && !cache_fits(request->key.name.len, length, request->store.flags))) {
        pass_over_block(decoder, request);
        return error ? fail(request, error) : DECODED_REQUEST;
    }
    return DECODED_HEAD;
}

/* Lines */

static struct str last_token(struct str line) {
    while (line.len > 0 && line.at[line.len - 1] == ' ')
        line.len--;
    const char *space = memrchr(line.at, ' ', line.len);
    return space ? str_skip(line, (size_t)(space + 1 - line.at)) : line;
}

static void take_noreply(struct request *request) {
    const struct command *command = request->command;
    unsigned keys = command->form != FORM_PLAIN; /* a key may be called noreply */
    if (command->noreply && request->arg_count > keys &&
        str_is(request->args[request->arg_count - 1], "noreply")) {
        request->args[--request->arg_count] = STR("");
        request->quiet = true;
    }
}

static enum decoded decode_arguments(const struct session *session, struct decoder *decoder,
                                     struct str after, struct request *request, struct str rest,
                                     bool bare_lf) {
    const struct command *command = request->command;
    request->arg_count =
        (unsigned)str_split(rest, after.at + after.len, request->args, REQUEST_ARGS_MAX);
    request->args[request->arg_count] = STR("");
    if (request->arg_count < command->min_args)
        return fail_for_lack_of_arguments(request);
    take_noreply(request);
    request->run = command->run;
    if (command->form !=
        FORM_PLAIN) { /* Field by field, as one wide load of the two would stall. */
        request->key.name.at = request->args[0].at;
        request->key.name.len = request->args[0].len;
    }
    if (command->form == FORM_STORAGE)
        return decode_block(session, decoder, request, bare_lf);
    if (request->arg_count > command->max_args || request->key.name.len > CACHE_KEY_MAX)
        return fail(request, BAD_FORMAT);
    return DECODED_REQUEST;
}

OUT_OF_LINE HOT_PATH static enum decoded decode_line(const struct session *session,
                                                     struct decoder *decoder, struct str *input,
                                                     struct request *request) {
    struct str line;
    bool complete;
    bool ready = take_line(*input, &line, &complete);
    if (!ready && line.len <= LINE_BYTES_MAX)
        return DECODED_NOTHING;
    struct str rest = line;
    struct str name = line.len > 0 && line.at[0] == ' ' ? STR("") : str_token(&rest);
    const struct command *command = request->command = find_command(name);
    request->raw = line;

    /* A browser can be made to send a request here, with commands in its body. */
    if (unlikely(!command || name.at[0] != command->name.at[0]) && complete &&
        str_starts_with(last_token(line), STR("HTTP/")))
        return fail_and_close(request, NULL);
    bool takes_keys = command && command->form == FORM_KEY_LIST;
    if (takes_keys && (line.len > LINE_BYTES_MAX || !decode_sole_key(decoder, request, rest)))
        return ready ? begin_key_list(decoder, input, request, rest, complete) : DECODED_NOTHING;
    if (line.len > LINE_BYTES_MAX)
        return fail_and_close(request, "CLIENT_ERROR line too long");

    bool bare_lf = line.at[line.len] == '\n';
    size_t line_size = line.len + (bare_lf ? 1 : 2);
    *input = str_skip(*input, line_size);
    if (takes_keys)
        return DECODED_REQUEST;
    if (command)
        return decode_arguments(session, decoder, *input, request, rest, bare_lf);
    request->quiet = str_eq(last_token(line), STR("noreply"));
    return fail(request, line_size < LINE_BYTES_MIN ? BAD_FORMAT : "ERROR");
}

static enum decoded decode(const struct session *session, struct decoder *decoder,
                           struct str *input, struct request *request) {
    return decoder->key_list ? decode_key(decoder, input, request)
                             : decode_line(session, decoder, input, request);
}

/* Access */

static bool is_faulty(const struct request *request) {
    return request->run == answer_error || request->run == answer_usage ||
           request->run == answer_error_and_close;
}

/* The first of a get's checked keys asks for them all, so that a get is refused whole. */
static struct demand demand_keys(struct decoder *decoder, struct str input,
                                 const struct request *request) {
    const struct command *command = request->command;
    struct str keys = request->key.name;
    if (decoder->gated)
        keys.len = 0;
    else if (!request->ends_list)
        keys.len = (size_t)(input.at + decoder->checked - keys.at);
    decoder->gated = true;
    return (struct demand){command->access, keys, .is_list = true};
}

static struct demand find_demand(struct decoder *decoder, struct str input,
                                 struct request *request) {
    const struct command *command = request->command;
    if (is_faulty(request))
        return (struct demand){.access = ACCESS_LOGIN};
    if (command->form == FORM_KEY_LIST)
        return demand_keys(decoder, input, request);
    struct demand demand = {.access = command->access, .key = request_key(request)};
    if (command->refine)
        command->refine(request, &demand);
    return demand;
}

static void pass_over(struct decoder *decoder, const struct request *request,
                      enum decoded decoded) {
    if (decoded == DECODED_HEAD)
        pass_over_block(decoder, request);
    else if (decoder->key_list)
        abandon_key_list(decoder);
}

static void deny(struct session *session, const struct request *request, const char *reason) {
    if (!request->quiet)
        buf_printf(&session->reply->bytes, "CLIENT_ERROR %s\r\n", reason);
}

static void refuse_before_login(struct session *session, struct request *request) {
    if (request->run == answer_error_and_close)
        session_close(session, true);
    if (session->decoder.key_list)
        abandon_key_list(&session->decoder);
    session_put(session, STR("CLIENT_ERROR unauthenticated\r\n"));
}

/* Logs */

static struct command_label label_request(const struct request *request) {
    const struct command *command = request->command;
    if (is_faulty(request) || request->run == text_login)
        return (struct command_label){is_faulty(request) ? "invalid" : "login", KIND_OTHER,
                                      STR("")};
    return (struct command_label){command->name.at, command->kind, request_key(request)};
}

static void log_request(const struct session *session, const struct request *request) {
    if (request->raw.len > 0)
        log_bytes(request->raw, "<%d", session->client.id);
}

const struct protocol text_protocol = {
    .decode = decode,
    .decode_middle_keys = decode_middle_keys,
    .demand = find_demand,
    .pass_over = pass_over,
    .deny = deny,
    .refuse_before_login = refuse_before_login,
    .label = label_request,
    .log = log_request,
};
