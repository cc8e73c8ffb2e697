/* proto.h: one client's conversation. Bytes go in and replies come out. Nothing here knows of
 * sockets, so TCP, TLS, UDP and the fuzzers all come through session_run().
 *
 * A session runs requests until something stops it, and then says what it waits for. If a request
 * was the cause, that request stays in the input, and is decoded and run again when the session
 * resumes. So replies stay in order, and a suspended session needs no state but its input.
 *
 * Threads: a session belongs to one thread for life. */
#pragma once

#include "admin/timing.h"
#include "base/settings.h"
#include "reply.h"
#include "upload.h"

union address;
struct batch;
struct batch_room;
struct command;
struct login;
struct protocol;
struct rights;
struct session;

/* Where decoding stands between two requests. */
struct decoder {
    uint64_t skip;  /* bytes of a refused value still to pass over */
    bool skip_line; /* and then the rest of the line */
    /* A get's keys are decoded one by one, as many as have been checked at a time. */
    bool more_keys; /* the line goes on after those */
    bool gated;     /* the gate has been shown them */
    uint32_t checked;
    const struct command *key_list; /* the get, or NULL */
    int64_t exptime;
};

/* A command that outlasts a turn, such as a dump. Later requests wait for it. */
struct job {
    /* Does under a millisecond's work, and adds to the reply until that is about full. Returns what
     * it waits for before its next step, or WAIT_NONE when it is done. */
    enum wait_reason (*step)(struct job *job, struct session *session);
    /* Frees it, done or not. */
    void (*end)(struct job *job, struct session *session);
    /* Optional: a step of the work that needs no reply, so that it goes on while the client's
     * socket is full. Returns whether there is more of it. */
    bool (*work)(struct job *job, struct session *session);
};

/* A store's value that has not arrived whole. */
struct missing_value {
    size_t offset; /* where it begins in the input */
    size_t length; /* 0 if no value is missing */
};

/* A session serves one client after another. So a field that is added here must be saved, or be set
 * in each turn, or keep session_save() from succeeding. */
struct session {
    struct cache_ctx *ctx;           /* the thread's */
    struct reply *reply;             /* the thread's */
    struct batch_room *batches;      /* the thread's */
    const struct protocol *protocol; /* NULL until the first byte has chosen */
    struct cache_client client;      /* with what the session waits for */
    size_t reply_limit;              /* this turn ends when the reply has so many bytes */
    struct decoder decoder;
    const struct batch *prepared; /* by sessions_prepare(), or NULL */
    struct missing_value missing; /* when it waits for input */
    struct upload upload;         /* the first request's value, which the input then leaves out */
    struct job *job;
    struct timing timing;
    const union address *peer;   /* for logs; NULL unless the daemon sets it */
    struct login *login;         /* NULL until it tries to log in */
    const struct rights *rights; /* NULL if there are no grants; the same throughout a batch */
    bool logged_in;
    bool closing;
    bool at_fault; /* closing because of what the client sent */
};

/* `waker` is NULL if the conversation ends with one input, as over UDP: no request waits then. */
void session_init(struct session *session, struct cache_ctx *ctx, struct reply *reply,
                  struct batch_room *batches, int id, struct waker *waker,
                  enum protocol_choice protocol);
void session_end(struct session *session);

/* All that a session remembers between requests. While its client is idle, this can stand in for
 * it, and the session can serve another. */
struct saved_session {
    const struct protocol *protocol;
    struct login *login;
    const struct rights *rights;
    bool logged_in;
};

struct saved_session saved_session_new(enum protocol_choice protocol);
void saved_session_end(struct saved_session *saved);

/* Returns false, and does nothing, if the session is in the middle of a request. */
bool session_save(struct session *session, struct saved_session *saved);
/* Into a session that is new, or has just been saved. */
void session_load(struct session *session, const struct saved_session *saved, int id,
                  struct waker *waker);

/* Runs the complete requests at the start of `input`, moves `input` past them, and adds their
 * replies to the session's. The caller keeps the rest, and passes it again. A value longer than
 * `room` waits for buffer space. Returns what the session waits for, or WAIT_NONE if it is
 * `closing`. Call cache_begin() with the session's client first. */
enum wait_reason session_run(struct session *session, struct str *input, size_t room);

/* Takes a step of the job's `work`, if there is any. Returns whether there is more. */
bool session_work(struct session *session);

/* Begins an upload of the `missing` value, with the part of it that `input` has. The caller drops
 * that part from the input, fills the upload, and only then runs the session again. */
void session_begin_upload(struct session *session, struct str input, bool to_cache);

/* Decodes the inputs of several sessions as one batch, so that their keys are prefetched together.
 * They belong to one thread, and wait for input, and none of the inputs is empty. Returns how many
 * of the first it has taken, which is at least one. Each of those must be run, with that same
 * input, before the next call. */
size_t sessions_prepare(struct session *const *sessions, const struct str *inputs, size_t count);

/* Appends " client=ADDRESS" and " user=NAME", as far as they are known. */
void session_describe(const struct session *session, struct buf *out);

/* Lets no further request run in this turn. */
static inline void session_end_turn(struct session *session) {
    session->reply_limit = 0;
}

static inline bool session_reply_is_full(const struct session *session) {
    return reply_size(session->reply) >= session->reply_limit || session->reply->bytes.failed;
}

/* Whether replies have begun for a line whose end has not arrived. */
static inline bool session_in_long_line(const struct session *session) {
    return session->decoder.key_list && session->decoder.more_keys;
}

/* What commands need from the daemon above them. It sets these before any session runs. */

struct connection_info {
    int id;
    const char *address;
    const char *listen_address; /* NULL for a listener */
    const char *state;
    uint64_t idle_seconds;
};

typedef void connection_visitor(void *context, const struct connection_info *connection);

extern struct daemon_services {
    /* Listeners, then clients, in no order. Locks are held while `visit` runs. */
    void (*list_connections)(connection_visitor *visit, void *context);
    /* Reloads the TLS certificate and key, or says why not. */
    bool (*refresh_certs)(struct buf *why);
    void (*describe_peer)(const union address *peer, struct buf *out);
    void (*stop)(void);
    size_t (*buffer_bytes)(void);
    bool (*is_accepting)(void);
    const char *event_library_version;
} daemon_services;
