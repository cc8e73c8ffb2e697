/* proto.h: one client's conversation. Bytes go in and replies come out; nothing here knows of
 * sockets, so TCP, TLS, UDP and the fuzzers all come through session_run().
 *
 * Threads: a session belongs to one thread for life. */
#pragma once

#include "base/settings.h"
#include "reply.h"

struct auth_exchange;
struct command;
struct protocol;
struct session;

/* Where decoding stands between two requests. */
struct decoder {
    uint64_t skip;  /* bytes of a refused value still to pass over */
    bool skip_line; /* and then the rest of the line */
    /* A get's keys are decoded one by one, as many as have been checked at a time. */
    bool more_keys; /* the line goes on after those */
    uint32_t checked;
    const struct command *key_list; /* the get, or NULL */
    int64_t exptime;
    struct cache_draft *draft; /* has the next request's value, which the input leaves out */
};

enum job_state {
    JOB_BUSY, /* step again when the other connections have had their turn */
    JOB_IDLE, /* nothing to say now; step again in a few milliseconds */
    JOB_DONE,
};

/* A command that outlasts a turn, such as a dump. Later requests wait for it. */
struct job {
    /* Does under a millisecond's work, and adds no more than about REPLY_BYTES_MAX. */
    enum job_state (*step)(struct job *job, struct session *session);
    /* Frees it, done or not. */
    void (*end)(struct job *job, struct session *session);
};

struct session {
    struct cache_ctx *ctx;           /* the thread's */
    struct reply *reply;             /* the thread's */
    const struct protocol *protocol; /* NULL until the first byte has chosen */
    struct decoder decoder;
    size_t awaited; /* the whole size of the request that has partly arrived, if known; or 0 */
    bool may_draft; /* that request is a store, and sure to be complete at that size */
    struct cache_draft draft;
    struct job *job;
    struct auth_exchange *auth;
    int client;
    bool logged_in;
    bool datagram; /* the conversation ends with this input, so no job may start */
    bool closing;
    bool at_fault; /* closing because of what the client sent */
};

enum session_need {
    NEED_INPUT,
    NEED_TURN, /* send the replies, then run again with what is left of the input */
    NEED_TIME, /* its job is idle, and will never want input */
    NEED_CLOSE,
};

void session_init(struct session *session, struct cache_ctx *ctx, struct reply *reply, int client,
                  enum protocol_choice protocol);
void session_end(struct session *session);

/* Runs the complete requests at the start of `input`, moves `input` past them, and adds their
 * replies to the session's. The caller keeps the rest, and passes it again. Call cache_begin()
 * first. */
enum session_need session_run(struct session *session, struct str *input);

/* Gives the awaited store a draft, if it can have one, and moves to that the end of `input` that is
 * part of the value. The caller fills the draft, and runs the session again only when the request
 * is complete, leaving the value out of the input. */
bool session_draft(struct session *session, struct str input);

/* Undoes that: puts what the draft has back into `input`, at `value_at`. */
void session_undraft(struct session *session, struct buf *input, size_t value_at);

/* Starts to fetch what the first request of each input will need; for sessions of one thread that
 * need input, and at most CACHE_BATCH. Only a hint. */
void sessions_prefetch(struct session *const *sessions, const struct str *inputs, size_t count);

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
    void (*stop)(void);
    size_t (*buffer_bytes)(void);
    bool (*is_accepting)(void);
    const char *event_library_version;
} daemon_services;
