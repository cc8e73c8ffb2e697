#include "engine/events.h"

#include "engine/describe.h"

#define OBSERVERS_MAX 8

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

RARELY_RUN void events_send(struct cache_ctx *ctx, struct cache_event *event) {
    event->client = ctx->client;
    for (size_t i = 0; i < OBSERVERS_MAX; i++) {
        if (observers[i].kinds & event->kind)
            observers[i].observer(ctx, event);
    }
}

RARELY_RUN void events_send_about(struct cache_ctx *ctx, const struct item *item,
                                  struct cache_event event) {
    struct cache_item described;
    if (item) {
        describe_item(ctx, item, &described);
        event.item = &described;
        event.key = described.key;
    }
    events_send(ctx, &event);
}
