#include "net/parking.h"

/* Moves the session's reply to the place of its input, which it has finished with. Returns false if
 * it does not fit there. */
static bool set_reply_aside(struct parking *parking, size_t place) {
    struct session *session = parking->sessions[place];
    struct reply *reply = session->reply;
    if (reply->bytes.len > sizeof parking->bytes[place] || reply_has_pins(reply) ||
        reply->bytes.failed)
        return false;
    parking->reply_lengths[place] = reply->bytes.len;
    str_copy(parking->bytes[place], buf_str(&reply->bytes));
    reply_clear(reply, session->ctx);
    return true;
}

/* The sessions share the worker's reply, so each must leave it empty for the next. The last reply,
 * and any that cannot be set aside, is sent at once, and its place in `sessions` becomes NULL. */
static void run_all(struct parking *parking) {
    for (size_t place = 0, prepared = 0; place < parking->count; place++) {
        if (place == prepared)
            prepared += sessions_prepare(parking->sessions + place, parking->inputs + place,
                                         parking->count - place);
        parking->run(parking->sessions[place]);
        if (place + 1 == parking->count || !set_reply_aside(parking, place)) {
            parking->send(parking->sessions[place]);
            parking->sessions[place] = NULL;
        }
    }
}

static void resume_all(int fd, short what, void *context) {
    (void)fd, (void)what;
    struct parking *parking = context;
    size_t count = parking->count;
    run_all(parking);
    for (size_t place = 0; place < count; place++) {
        struct session *session = parking->sessions[place];
        if (!session)
            continue;
        buf_put(&session->reply->bytes,
                (struct str){parking->bytes[place], parking->reply_lengths[place]});
        parking->send(session);
    }
    CHECK(parking->count == count);
    parking->count = 0;
}

void parking_add(struct parking *parking, struct session *session, struct str *input) {
    size_t place = parking->count++;
    CHECK(input->len <= PARKED_BYTES_MAX);
    input->at = memcpy(parking->bytes[place], input->at, input->len);
    parking->inputs[place] = *input;
    parking->sessions[place] = session;
    if (parking->count == 1)
        event_active(parking->event, 0, 0);
    else if (parking->count == PARKED_MAX)
        resume_all(-1, 0, parking);
}

bool parking_init(struct parking *parking, struct event_base *base, parking_step *run,
                  parking_step *send) {
    parking->run = run;
    parking->send = send;
    parking->event = event_new(base, -1, 0, resume_all, parking);
    return parking->event != NULL;
}

void parking_free(struct parking *parking) {
    if (parking->event)
        event_free(parking->event);
}
