#include "engine/events.h"

#include "engine/describe.h"

#define OBSERVERS_MAX 8
#define NOTED_BYTES_KEPT (64 * KB)

_Atomic unsigned events_observed;

/* Serialises changes. An entry's `observer` is set before its `kinds`, and never again. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    cache_observer *observer;
    _Atomic unsigned kinds;
} observers[OBSERVERS_MAX];

void cache_observe(cache_observer *observer, unsigned kinds) {
    pthread_mutex_lock(&lock);
    size_t mine = 0;
    while (observers[mine].observer && observers[mine].observer != observer)
        CHECK(++mine < OBSERVERS_MAX);
    if (!observers[mine].observer)
        observers[mine].observer = observer;
    observers[mine].kinds = kinds;
    for (size_t i = 0; i < OBSERVERS_MAX; i++)
        kinds |= observers[i].kinds;
    events_observed = kinds;
    pthread_mutex_unlock(&lock);
}

/* An event in the context's buffer. Its key follows it. */
struct note {
    struct cache_event event;
    struct cache_item item;
    bool has_item;
};

static size_t note_size(struct str key) {
    return roundup(sizeof(struct note) + key.len, _Alignof(struct note));
}

static void send_to_observers(struct cache_ctx *ctx, struct note *note, const char *key) {
    note->event.key.at = note->item.key.at = key;
    note->event.item = note->has_item ? &note->item : NULL;
    for (size_t i = 0; i < OBSERVERS_MAX; i++) {
        if (observers[i].kinds & note->event.kind)
            observers[i].observer(ctx, &note->event);
    }
}

RARELY_RUN void events_note(struct cache_ctx *ctx, const struct item *item,
                            struct cache_event event) {
    struct note note = {.event = event, .has_item = item != NULL};
    note.event.client = ctx->client->id;
    if (item) {
        describe_item(ctx, item, &note.item);
        note.event.key = note.item.key;
    }
    struct str key = note.event.key;
    char *room = buf_reserve(&ctx->noted_events, note_size(key));
    if (!room) { /* Holding the lock for longer is better than losing the event. */
        send_to_observers(ctx, &note, key.at);
        return;
    }
    str_copy(mempcpy(room, &note, sizeof note), key);
    ctx->noted_events.len += note_size(key);
}

RARELY_RUN void events_send_sample(struct cache_ctx *ctx, struct str key, size_t length) {
    struct cache_event event = {
        .kind = EVENT_SAMPLE, .client = ctx->client->id, .key = key, .length = length};
    send_to_observers(ctx, &(struct note){.event = event}, key.at);
}

RARELY_RUN void events_deliver_noted(struct cache_ctx *ctx) {
    struct buf *noted = &ctx->noted_events;
    for (size_t offset = 0; offset < noted->len;) {
        struct note *note = (struct note *)(noted->data + offset);
        send_to_observers(ctx, note, (const char *)(note + 1));
        offset += note_size(note->event.key);
    }
    noted->len = 0;
    if (noted->cap > NOTED_BYTES_KEPT)
        buf_free(noted);
}
