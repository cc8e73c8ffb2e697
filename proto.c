#include "proto.h"

#include <stdio.h>

#include "admin/audit.h"
#include "admin/auth.h"
#include "base/binary_protocol.h"
#include "base/encode.h"
#include "base/log.h"
#include "request.h"

/* A client that has sent more than this many batches lets the others have a turn. */
#define BATCHES_PER_TURN 64
#define SHOWN_USER_MAX 100

struct daemon_services daemon_services;

struct saved_session saved_session_new(enum protocol_choice protocol) {
    struct saved_session saved = {.logged_in = !auth_required()};
    if (protocol != PROTOCOL_AUTO)
        saved.protocol = protocol == PROTOCOL_BINARY ? &binary_protocol : &text_protocol;
    return saved;
}

void saved_session_end(struct saved_session *saved) {
    auth_end(&saved->login);
}

void session_load(struct session *session, const struct saved_session *saved, int id,
                  struct waker *waker) {
    session->protocol = saved->protocol;
    session->login = saved->login;
    session->rights = saved->rights;
    session->logged_in = saved->logged_in;
    session->client.id = id;
    session->client.waker = waker;
}

static bool is_between_requests(const struct session *session) {
    const struct decoder *decoder = &session->decoder;
    const struct wait *wait = &session->client.wait;
    return decoder->skip == 0 && !decoder->skip_line && !decoder->key_list && !session->job &&
           session->upload.state == UPLOAD_NONE && session->missing.length == 0 &&
           wait->reason == WAIT_INPUT && wait->since_ms == 0 && !session->timing.waited_for &&
           !session->closing && !cache_client_has_reads(&session->client);
}

bool session_save(struct session *session, struct saved_session *saved) {
    if (unlikely(!is_between_requests(session)))
        return false;
    cache_client_end(session->ctx, &session->client);
    *saved = (struct saved_session){session->protocol, session->login, session->rights,
                                    session->logged_in};
    return true;
}

void session_init(struct session *session, struct cache_ctx *ctx, struct reply *reply,
                  struct batch_room *batches, int id, struct waker *waker,
                  enum protocol_choice protocol) {
    struct saved_session start = saved_session_new(protocol);
    *session = (struct session){
        .ctx = ctx, .reply = reply, .batches = batches, .client.wait = {WAIT_INPUT}};
    session_load(session, &start, id, waker);
}

static void end_job(struct session *session) {
    if (session->job)
        session->job->end(session->job, session);
    session->job = NULL;
}

void session_end(struct session *session) {
    end_job(session);
    upload_end(&session->upload, session->ctx);
    auth_end(&session->login);
    cache_client_end(session->ctx, &session->client);
}

void session_describe(const struct session *session, struct buf *out) {
    if (session->peer) {
        buf_put(out, STR(" client="));
        daemon_services.describe_peer(session->peer, out);
    }
    struct str user = auth_user(session);
    if (user.len > 0) {
        buf_put(out, STR(" user="));
        percent_escape(out, (struct str){user.at, MIN(user.len, SHOWN_USER_MAX)});
    }
}

/* The gate */

static void run_denied(struct session *session, struct request *request) {
    struct command_label label = session->protocol->label(request);
    char text[64];
    snprintf(text, sizeof text, "denied %s%s", label.name, label.key.len > 0 ? " key=" : "");
    audit_bytes(AUDIT_DENIAL, session, text, label.key);
    stat_inc(cache_stats(session->ctx), access_denials);
    session->protocol->deny(session, request, gate_reason(request->denied));
}

/* Every request of a user with grants comes through here. One that they do not allow is made into
 * one that only says so, and its value or its further keys are passed over. */
OUT_OF_LINE static enum decoded pass_gate(struct session *session, struct str input,
                                          struct request *request, enum decoded decoded) {
    struct demand demand = session->protocol->demand(&session->decoder, input, request);
    if (gate_allows(session->rights, &demand))
        return decoded;
    session->protocol->pass_over(&session->decoder, request, decoded);
    request->run = run_denied;
    request->denied = demand.access;
    request->key.name = demand.key;
    request->ends_list = true;
    return DECODED_REQUEST;
}

/* Decoding */

static void pass_over(struct decoder *decoder, struct str *input) {
    size_t count = MIN(decoder->skip, input->len);
    decoder->skip -= count;
    *input = str_skip(*input, count);
    if (decoder->skip_line && input->len > 0) {
        str_cut(input, '\n');
        decoder->skip_line = input->at[-1] != '\n';
    }
}

/* Takes the value that follows a request's head, from `upload` if that is given and otherwise from
 * the input. Returns false if the value or its ending has yet to arrive. */
static bool take_value(struct session *session, struct str *input, struct request *request,
                       struct upload *upload) {
    struct str *value = &request->store.value;
    if (unlikely(upload)) {
        upload_lend(upload, &request->store);
    } else if (input->len >= value->len) {
        value->at = input->at;
        *input = str_skip(*input, value->len);
    } else {
        session->missing =
            (struct missing_value){(size_t)(input->at - request->raw.at), value->len};
        return false;
    }
    return !request->decode_ending || request->decode_ending(input, request);
}

/* Returns false, and leaves the input where it was, if the request is incomplete. */
static bool decode_request(struct session *session, struct str *input, struct request *request,
                           struct upload *upload) {
    request->key.name.len = 0;
    request->quiet = request->before_login = false;
    request->ends_list = true;
    const struct str start = *input;
    enum decoded decoded = session->protocol->decode(session, &session->decoder, input, request);
    /* The keys in the middle of a get have been shown to the gate together with the first. */
    if (unlikely(session->rights) && decoded != DECODED_NOTHING &&
        (request->ends_list || !session->decoder.gated))
        decoded = pass_gate(session, *input, request, decoded);
    if (likely(decoded == DECODED_REQUEST)) {
        if (unlikely(upload)) /* It is refused after all, and its value has been taken already. */
            session->decoder.skip -= upload->length;
        return true;
    }
    if (decoded == DECODED_HEAD && take_value(session, input, request, upload))
        return true;
    *input = start;
    return false;
}

static size_t decode_batch(struct session *session, struct str *input, struct request *requests,
                           size_t most) {
    if (unlikely(!session->protocol))
        session->protocol =
            (uint8_t)input->at[0] == MAGIC_REQUEST ? &binary_protocol : &text_protocol;
    struct decoder *decoder = &session->decoder;
    struct upload *upload = session->upload.state != UPLOAD_NONE ? &session->upload : NULL;
    size_t count = 0;
    for (; count < most; upload = NULL) {
        if (unlikely(decoder->skip > 0 || decoder->skip_line))
            pass_over(decoder, input);
        if (input->len == 0 || !decode_request(session, input, &requests[count], upload))
            break;
        count++;
        if (decoder->key_list)
            count += session->protocol->decode_middle_keys(decoder, input, requests + count,
                                                           most - count);
    }
    return count;
}

static void fill_batch(struct session *session, struct str input, struct batch *batch,
                       size_t most) {
    batch->decoder_before = session->decoder;
    batch->rest = input;
    /* A login changes how the next request is decoded. */
    batch->count =
        decode_batch(session, &batch->rest, batch->requests, session->logged_in ? most : 1);
}

HOT_PATH static void hash_and_prefetch(const struct cache_ctx *ctx, struct request *requests,
                                       size_t count) {
    struct cache_key *keys[CACHE_BATCH];
    size_t key_count = 0;
    for (struct request *request = requests; request < requests + count; request++) {
        request->key.hint = NULL;
        if (request->key.name.len > 0) {
            request->key.hash = cache_hash(request->key.name);
            keys[key_count++] = &request->key;
        }
    }
    if (key_count > 1)
        cache_prefetch(ctx, keys, key_count);
}

/* Running */

static bool logs_commands(void) {
    return unlikely(load_relaxed(&settings.verbosity) >= LOG_COMMANDS);
}

static void run_request(struct session *session, struct request *request) {
    if (unlikely(!session->logged_in) && !request->before_login) {
        session->protocol->refuse_before_login(session, request);
        return;
    }
    if (logs_commands())
        session->protocol->log(session, request);
    request->run(session, request);
}

/* Runs requests in order until one ends the batch, and returns how many of them are done. */
static size_t run_requests(struct session *session, struct request *requests, size_t count) {
    struct wait *wait = &session->client.wait;
    size_t done = 0;
    while (done < count && !session->closing && !session->job && !session_reply_is_full(session)) {
        if (requests[done].run == text_get && requests[done].key.hint && session->logged_in &&
            !logs_commands()) {
            done += text_serve_hits(session, requests + done, count - done);
            if (done == count || session_reply_is_full(session))
                break;
        }
        requests_prefetch_ahead(requests, done, count);
        run_request(session, &requests[done]);
        if (unlikely(wait->reason != WAIT_NONE))
            break;
        wait->since_ms = 0;
        if (unlikely(session->timing.since_ns != 0) && requests[done].ends_list)
            timing_end_command(session, &requests[done]);
        done++;
    }
    if (unlikely(session->job))
        timing_begin_job(session, &requests[done - 1]);
    return done;
}

/* The first request waits for flash. The later ones of the same command will probably have to as
 * well, so their reads are started with its own. */
OUT_OF_LINE static void read_ahead(struct session *session, const struct request *requests,
                                   size_t count) {
    const struct cache_key *keys[CACHE_BATCH];
    size_t key_count = 0;
    for (const struct request *request = requests + 1; request < requests + count; request++) {
        if (request->key.name.len > 0 && request->run == requests->run &&
            request->command == requests->command)
            keys[key_count++] = &request->key;
    }
    cache_read_ahead(session->ctx, keys, key_count);
}

static void run_batch(struct session *session, struct str *input, const struct batch *batch) {
    size_t done = run_requests(session, batch->requests, batch->count);
    if (unlikely(session->client.wait.reason == WAIT_DISK))
        read_ahead(session, batch->requests + done, batch->count - done);
    if (likely(done == batch->count)) {
        *input = batch->rest;
    } else { /* Put the rest back, by decoding only those that are done. */
        session->decoder = batch->decoder_before;
        decode_batch(session, input, batch->requests, done);
        session->missing.length = 0;
    }
    if (done > 0 && unlikely(session->upload.state != UPLOAD_NONE))
        upload_end(&session->upload, session->ctx);
}

/* Returns false if there was no complete request. */
static bool run_next_batch(struct session *session, struct str *input) {
    struct batch own = {.requests = session->batches->running};
    const struct batch *batch = session->prepared ? session->prepared : &own;
    session->prepared = NULL;
    if (batch == &own) {
        fill_batch(session, *input, &own, CACHE_BATCH);
        hash_and_prefetch(session->ctx, own.requests, own.count);
    }
    run_batch(session, input, batch);
    return batch->count > 0;
}

static enum wait_reason run_turn(struct session *session, struct str *input) {
    for (int batch = 0; batch < BATCHES_PER_TURN && !session_reply_is_full(session); batch++) {
        if (session->job) {
            enum wait_reason reason = session->job->step(session->job, session);
            if (reason != WAIT_NONE)
                return reason;
            end_job(session);
            timing_end_job(session);
        }
        if (!session->closing && (input->len == 0 || !run_next_batch(session, input)))
            return WAIT_INPUT;
        if (session->closing || session->client.wait.reason != WAIT_NONE)
            return session->client.wait.reason;
    }
    return input->len == 0 && !session->job ? WAIT_INPUT : WAIT_TURN;
}

/* Before anything is decoded in a turn. */
static void begin_decoding(struct session *session) {
    session->missing.length = 0;
    if (session->login)
        auth_refresh(session);
}

enum wait_reason session_run(struct session *session, struct str *input, size_t room) {
    session->client.room = room;
    session->reply_limit = MIN(room, REPLY_BYTES_MAX);
    session->client.wait.reason = WAIT_NONE;
    if (!session->prepared)
        begin_decoding(session);
    timing_begin_turn(session);
    enum wait_reason reason = run_turn(session, input);
    timing_end_turn(session, reason);
    CHECK(!session->prepared);
    return session->client.wait.reason = reason;
}

size_t sessions_prepare(struct session *const *sessions, const struct str *inputs, size_t count) {
    struct batch_room *room = sessions[0]->batches;
    size_t prepared = 0, used = 0;
    /* It stops at half full, so that the last session still has room for its keys. */
    for (; prepared < MIN(count, CACHE_BATCH) && used <= CACHE_BATCH / 2; prepared++) {
        struct session *session = sessions[prepared];
        struct batch *batch = &room->prepared_batches[prepared];
        batch->requests = room->prepared + used;
        begin_decoding(session);
        fill_batch(session, inputs[prepared], batch, CACHE_BATCH - used);
        session->prepared = batch;
        used += batch->count;
    }
    hash_and_prefetch(sessions[0]->ctx, room->prepared, used);
    return prepared;
}

bool session_work(struct session *session) {
    struct job *job = session->job;
    if (!job || !job->work)
        return false;
    cache_begin(session->ctx, &session->client);
    return job->work(job, session);
}

void session_begin_upload(struct session *session, struct str input, bool to_cache) {
    struct request request = {0};
    struct batch batch = {.requests = &request};
    session->missing.length = 0;
    fill_batch(session, input, &batch, 1);
    session->decoder = batch.decoder_before; /* The request will be decoded again. */
    if (session->missing.length == 0) /* It is refused by now, as when a setting has changed. */
        return;
    cache_begin(session->ctx, &session->client);
    upload_begin(&session->upload, session->ctx, &request.store,
                 str_skip(input, session->missing.offset), to_cache);
    session->missing.length = 0;
}
