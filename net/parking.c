#include "net/parking.h"

static void resume_all(int fd, short what, void *context) {
    (void)fd, (void)what;
    struct parking *parking = context;
    size_t count = parking->count;
    if (count > 1)
        sessions_prefetch(parking->sessions, parking->inputs, count);
    for (size_t i = 0; i < count; i++)
        parking->resume(parking->sessions[i]);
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

bool parking_init(struct parking *parking, struct event_base *base,
                  void (*resume)(struct session *session)) {
    parking->resume = resume;
    parking->event = event_new(base, -1, 0, resume_all, parking);
    return parking->event != NULL;
}

void parking_free(struct parking *parking) {
    if (parking->event)
        event_free(parking->event);
}
