#include "proto.h"

#include "admin/auth.h"
#include "base/log.h"
#include "request.h"

#define BINARY_MAGIC '\x80'
/* A client that has sent more than this many batches lets the others have a turn. */
#define BATCHES_PER_TURN 128

struct daemon_services daemon_services;

void session_init(struct session *session, struct cache_ctx *ctx, struct reply *reply, int client,
                  enum protocol_choice protocol) {
    *session = (struct session){
        .ctx = ctx, .reply = reply, .client = client, .logged_in = !auth_required()};
    if (protocol != PROTOCOL_AUTO)
        session->protocol = protocol == PROTOCOL_BINARY ? &binary_protocol : &text_protocol;
}

static void end_job(struct session *session) {
    if (session->job)
        session->job->end(session->job, session);
    session->job = NULL;
}

void session_end(struct session *session) {
    end_job(session);
    cache_draft_end(session->ctx, &session->draft);
    auth_exchange_end(&session->auth);
}

static void pass_over(struct decoder *decoder, struct str *input) {
    size_t count = MIN(decoder->skip, input->len);
    decoder->skip -= count;
    *input = str_skip(*input, count);
    if (decoder->skip_line && input->len > 0) {
        str_cut(input, '\n');
        decoder->skip_line = input->at[-1] != '\n';
    }
}

static size_t decode_batch(struct session *session, struct str *input, struct request *requests,
                           size_t most) {
    if (unlikely(!session->protocol))
        session->protocol = input->at[0] == BINARY_MAGIC ? &binary_protocol : &text_protocol;
    size_t count = 0;
    for (; count < most; count++) {
        if (unlikely(session->decoder.skip > 0 || session->decoder.skip_line))
            pass_over(&session->decoder, input);
        struct request *request = &requests[count];
        request->key.name.len = 0;
        request->quiet = request->before_login = false;
        if (input->len == 0 || !session->protocol->decode(session, input, request))
            break;
    }
    return count;
}

HOT_PATH static void hash_and_prefetch(struct request *requests, size_t count) {
    const struct cache_key *keys[CACHE_BATCH];
    size_t key_count = 0;
    for (struct request *request = requests; request < requests + count; request++) {
        if (request->key.name.len > 0) {
            request->key.hash = cache_hash(request->key.name);
            keys[key_count++] = &request->key;
        }
    }
    if (key_count > 1)
        cache_prefetch(keys, key_count);
}

/* The one gate that every request of every protocol passes. */
static void run_request(struct session *session, struct request *request) {
    if (unlikely(!session->logged_in) && !request->before_login) {
        session->protocol->refuse_before_login(session, request);
        return;
    }
    if (unlikely(load_relaxed(&settings.verbosity) >= LOG_COMMANDS))
        session->protocol->log(session, request);
    request->run(session, request);
}

/* Returns false if there was no complete request. */
static bool run_batch(struct session *session, struct str *input) {
    struct request requests[CACHE_BATCH];
    const struct decoder decoder_before = session->decoder;
    const struct str input_before = *input;
    /* A login changes how the next request is decoded. */
    size_t count = decode_batch(session, input, requests, session->logged_in ? CACHE_BATCH : 1);
    hash_and_prefetch(requests, count);

    size_t done = 0;
    while (done < count && !session->closing && !session->job && !reply_is_full(session->reply))
        run_request(session, &requests[done++]);
    if (done < count) {
        session->decoder = decoder_before;
        *input = input_before;
        decode_batch(session, input, requests, done);
    }
    cache_draft_end(session->ctx, &session->draft);
    return count > 0;
}

enum session_need session_run(struct session *session, struct str *input) {
    for (int batch = 0; batch < BATCHES_PER_TURN && !reply_is_full(session->reply); batch++) {
        session->awaited = 0;
        if (session->job) {
            enum job_state state = session->job->step(session->job, session);
            if (state != JOB_DONE)
                return state == JOB_IDLE ? NEED_TIME : NEED_TURN;
            end_job(session);
        }
        if (!session->closing && (input->len == 0 || !run_batch(session, input)))
            return NEED_INPUT;
        if (session->closing)
            return NEED_CLOSE;
    }
    return input->len == 0 && !session->job ? NEED_INPUT : NEED_TURN;
}

/* Looking ahead */

/* Decodes the first request and leaves it to be decoded again. False if it is incomplete. */
static bool peek(struct session *session, struct str input, struct request *request) {
    const struct decoder before = session->decoder;
    bool complete = decode_batch(session, &input, request, 1) > 0;
    session->decoder = before;
    return complete;
}

bool session_draft(struct session *session, struct str input) {
    struct request request;
    session->may_draft = false;
    if (input.len == 0 || peek(session, input, &request) || !session->may_draft)
        return false;
    cache_begin(session->ctx, session->client);
    size_t arrived = (size_t)(input.at + input.len - request.store.value.at);
    if (!cache_draft_begin(session->ctx, &request.store, arrived, &session->draft))
        return false;
    session->decoder.draft = &session->draft;
    return true;
}

void session_undraft(struct session *session, struct buf *input, size_t value_at) {
    size_t filled = session->draft.filled;
    if (buf_reserve(input, filled)) {
        memmove(input->data + value_at + filled, input->data + value_at, input->len - value_at);
        cache_draft_copy(&session->draft, input->data + value_at);
        input->len += filled;
    }
    cache_draft_end(session->ctx, &session->draft);
    session->decoder.draft = NULL;
}

void sessions_prefetch(struct session *const *sessions, const struct str *inputs, size_t count) {
    struct request requests[CACHE_BATCH];
    size_t decoded = 0;
    for (size_t i = 0; i < count; i++)
        decoded += peek(sessions[i], inputs[i], &requests[decoded]);
    hash_and_prefetch(requests, decoded);
}
