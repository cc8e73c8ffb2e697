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
    return count > 0;
}

enum session_need session_run(struct session *session, struct str *input) {
    if (!session->protocol && input->len > 0)
        session->protocol = input->at[0] == BINARY_MAGIC ? &binary_protocol : &text_protocol;
    for (int batch = 0; batch < BATCHES_PER_TURN && !reply_is_full(session->reply); batch++) {
        if (session->job) {
            enum job_state state = session->job->step(session->job, session);
            if (state != JOB_DONE)
                return state == JOB_IDLE ? NEED_TIME : NEED_TURN;
            end_job(session);
        }
        session->awaited = 0;
        if (!session->closing && (input->len == 0 || !run_batch(session, input)))
            return NEED_INPUT;
        if (session->closing)
            return NEED_CLOSE;
    }
    return input->len == 0 && !session->job ? NEED_INPUT : NEED_TURN;
}
