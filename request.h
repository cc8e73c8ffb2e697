/* request.h: what the protocols have in common: a decoded request, and the means to answer it.
 *
 * Requests are decoded a batch ahead of running, so that their keys can be prefetched together. So
 * decoding may change nothing but the decoder and the input: it is undone if the batch
 * ends early. */
#pragma once

#include "proto.h"

/* A meta command's key, length and flags, and one more to show that there were too many. */
#define REQUEST_ARGS_MAX 21

struct request;

typedef void request_handler(struct session *session, struct request *request);

/* Its strings point into the input. */
struct request {
    request_handler *run;
    struct cache_key key; /* an empty name if it has none */
    struct str raw;       /* the line or header, for the log */
    bool quiet;           /* noreply */
    bool hides_success;   /* a meta store's q */
    bool before_login;    /* may run without one */
    bool ends_list;       /* the last key of a get */
    const char *error;    /* the line that answers a faulty text request */
    const void *command;
    struct store_req store;
    char decoded_key[CACHE_KEY_MAX]; /* holds a key that came in base64 */
    unsigned arg_count;
    struct str args[REQUEST_ARGS_MAX + 1]; /* an empty one follows the last */
};

struct protocol {
    /* Takes one request from `input`, which is not empty; false if it needs more bytes. */
    bool (*decode)(struct session *session, struct str *input, struct request *request);
    request_handler *refuse_before_login;
    void (*log)(const struct session *session, const struct request *request);
};

extern const struct protocol text_protocol, binary_protocol;

/* The most that a client may send in one request before it has logged in. */
#define LOGIN_BYTES_MAX 16384

ALWAYS_INLINE void session_put(struct session *session, struct str bytes) {
    buf_put(&session->reply->bytes, bytes);
}

/* How many bytes of a decoded store's value the input holds: all, or none if a draft has them. */
ALWAYS_INLINE size_t session_value_in_input(struct session *session, struct store_req *store) {
    store->draft = session->decoder.draft;
    session->decoder.draft = NULL;
    return store->draft ? 0 : store->value.len;
}

/* Closes the connection once the replies so far are sent. */
static inline void session_close(struct session *session, bool at_fault) {
    session->closing = true;
    session->at_fault = at_fault;
}
