#include "net/datagram.h"

#include "request.h"

_Static_assert(DATAGRAM_REPLY_MAX / DATAGRAM_PAYLOAD_MAX < UINT16_MAX, "a frame counts in 16 bits");

/* A refusal in the words of each protocol. */
struct refusal {
    const char *line;
    enum binary_refusal status;
};

static const struct refusal in_several_parts = {"SERVER_ERROR multi-packet request not supported",
                                                REFUSE_INVALID};
static const struct refusal cut_short = {"CLIENT_ERROR request is cut short by its datagram",
                                         REFUSE_INVALID};
static const struct refusal too_large = {"SERVER_ERROR reply too large for UDP", REFUSE_TOO_LARGE};

bool datagram_take_frame(struct str *datagram, struct frame *frame) {
    if (datagram->len <= sizeof *frame)
        return false;
    memcpy(frame, datagram->at, sizeof *frame);
    *datagram = str_skip(*datagram, sizeof *frame);
    return be16toh(frame->count) == 1 || frame->sequence == 0;
}

struct frame datagram_reply_frame(struct frame request, size_t offset, size_t size) {
    return (struct frame){.request_id = request.request_id,
                          .sequence = htobe16((uint16_t)(offset / DATAGRAM_PAYLOAD_MAX)),
                          .count = htobe16((uint16_t)howmany(size, DATAGRAM_PAYLOAD_MAX))};
}

static void refuse(const struct session *session, struct str request, const struct refusal *refusal,
                   struct buf *out) {
    if (session->protocol ? session->protocol == &text_protocol
                          : !str_starts_with(request, STR("\x80")))
        buf_printf(out, "%s\r\n", refusal->line);
    else
        binary_refusal(out, request, refusal->status);
}

/* Moves the session's replies to `out`, unless that would grow beyond `limit`. */
static bool collect(struct session *session, struct buf *out, size_t limit) {
    struct reply *reply = session->reply;
    bool fits = out->len + reply_size(reply) <= limit;
    out->failed |= reply->bytes.failed;
    if (fits)
        reply_flatten(reply, session->ctx, out);
    reply_clear(reply, session->ctx);
    return fits;
}

static void run_requests(struct session *session, struct str payload, struct buf *out) {
    size_t start = out->len;
    struct str rest = payload;
    enum wait_reason reason;
    do {
        reason = session_run(session, &rest, SIZE_MAX);
        if (!collect(session, out, start + DATAGRAM_REPLY_MAX)) {
            out->len = start;
            refuse(session, payload, &too_large, out);
            return;
        }
    } while (reason == WAIT_TURN && !out->failed);
    if (reason == WAIT_INPUT && rest.len > 0)
        refuse(session, rest, &cut_short, out);
}

void datagram_answer(struct session *session, struct frame frame, struct str payload,
                     struct buf *out) {
    cache_begin(session->ctx, &session->client);
    if (be16toh(frame.count) == 1)
        run_requests(session, payload, out);
    else
        refuse(session, payload, &in_several_parts, out);
    session_end(session);
}
