/* request.h: what the protocols have in common: a decoded request, and the means to answer it.
 *
 * Requests are decoded a batch ahead of running, so that their keys can be prefetched together. A
 * batch may end early, and its remaining requests are then decoded again later. So decoding may
 * change nothing but the decoder, the input and the request.
 *
 * A handler whose operation returns CACHE_WAIT must add nothing to the reply: it will run again. */
#pragma once

#include "admin/gate.h"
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
    bool ends_list;       /* false only for a key of a get that has more to come */
    enum access denied;   /* what it needed, if the gate has refused it */
    const char *error;    /* the line that answers a faulty text request */
    const void *command;
    struct store_req store;
    /* For DECODED_HEAD: takes what ends the value, or returns false if that has yet to arrive. NULL
     * if nothing does. */
    bool (*decode_ending)(struct str *input, struct request *request);
    char decoded_key[CACHE_KEY_MAX]; /* holds a key that came in base64 */
    unsigned arg_count;
    struct str args[REQUEST_ARGS_MAX + 1]; /* an empty one follows the last */
};

/* Requests that have been decoded and not run. */
struct batch {
    struct request *requests;
    size_t count;
    struct decoder decoder_before;
    struct str rest; /* of the input */
};

/* The room in which all of a thread's sessions decode. It is too large for the stack, whose guard
 * would touch each of its pages on every call, however few the requests. */
struct batch_room {
    struct request running[CACHE_BATCH];
    /* For sessions_prepare(). */
    struct request prepared[CACHE_BATCH];
    struct batch prepared_batches[CACHE_BATCH];
};

/* Only the length of `key.name` is set in a request that has no key. */
static inline struct str request_key(const struct request *request) {
    return request->key.name.len > 0 ? request->key.name : STR("");
}

/* For when it is the turn of `requests[now]`: fetches the items of those whose turn comes soon. */
ALWAYS_INLINE void requests_prefetch_ahead(const struct request *requests, size_t now,
                                           size_t count) {
    enum { HEAD_AHEAD = 7, REST_AHEAD = 3 };
    cache_prefetch_closer(&requests[MIN(now + HEAD_AHEAD, count - 1)].key);
    cache_prefetch_rest(&requests[MIN(now + REST_AHEAD, count - 1)].key);
}

enum decoded {
    DECODED_NOTHING, /* more bytes are needed */
    DECODED_REQUEST,
    DECODED_HEAD, /* all before a value of `store.value.len` bytes, which the session will take */
};

/* How logs and histograms speak of a request. */
struct command_label {
    const char *name;
    enum command_kind kind;
    struct str key; /* empty if it has none */
};

struct protocol {
    /* Takes a request or its head from `input`, which is not empty. */
    enum decoded (*decode)(const struct session *session, struct decoder *decoder,
                           struct str *input, struct request *request);
    /* The same for up to `most` further keys of the decoder's `key_list` at once, which is quicker.
     * Returns how many. */
    size_t (*decode_middle_keys)(struct decoder *decoder, struct str *input,
                                 struct request *requests, size_t most);
    /* What a request that has just been decoded needs, by its row in the command table. */
    struct demand (*demand)(struct decoder *decoder, struct str input, struct request *request);
    /* Has the decoder pass over what is left of a request that the gate has refused. */
    void (*pass_over)(struct decoder *decoder, const struct request *request, enum decoded decoded);
    void (*deny)(struct session *session, const struct request *request, const char *reason);
    request_handler *refuse_before_login;
    struct command_label (*label)(const struct request *request);
    void (*log)(const struct session *session, const struct request *request);
};

extern const struct protocol text_protocol, binary_protocol;

/* The handler of `get`, the commonest command, has a quicker form for a row of them. That serves
 * the requests at the start of these that are plain hits, and returns how many they are. */
request_handler text_get;
size_t text_serve_hits(struct session *session, const struct request *requests, size_t count);

/* Appends a binary error with no body. It bears the opcode and opaque of the packet that `request`
 * begins with, if enough of that is there. */
enum binary_refusal { REFUSE_INVALID, REFUSE_TOO_LARGE };
void binary_refusal(struct buf *out, struct str request, enum binary_refusal refusal);

/* The most that a client may send in one request before it has logged in. */
#define LOGIN_BYTES_MAX 16384

ALWAYS_INLINE void session_put(struct session *session, struct str bytes) {
    buf_put(&session->reply->bytes, bytes);
}

_Static_assert(LOGIN_BYTES_MAX <= UPLOAD_BYTES_MIN, "only a client that has logged in may upload");

/* Appends the value of a hit, and takes over its pin. */
ALWAYS_INLINE void session_put_value(struct session *session, const struct cache_hit *hit) {
    reply_value(session->reply, session->ctx, hit);
}

/* Closes the connection once the replies so far are sent. */
static inline void session_close(struct session *session, bool at_fault) {
    session->closing = true;
    session->at_fault = at_fault;
}
