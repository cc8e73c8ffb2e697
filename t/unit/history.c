/* The search takes one call a step, and keeps every distinct way of having got that far. */
#include "t/unit/history.h"

#define ORDERS_MAX 512

/* The calls that are placed so far, and the key as they leave it. Compared as bytes. */
struct order {
    uint64_t placed[HISTORY_LANES];
    uint64_t present, numeric;
    uint64_t cas, digest, number;
};

struct orders {
    struct order all[ORDERS_MAX];
    size_t count;
};

uint64_t digest_more(uint64_t digest, struct str bytes) {
    for (size_t i = 0; i < bytes.len; i++)
        digest = (digest + 1 + (unsigned char)bytes.at[i]) * 0x9e3779b97f4a7c15;
    return digest;
}

void history_add(struct history *history, unsigned lane, const struct call *call) {
    buf_put(&history->lanes[lane], (struct str){(const char *)call, sizeof *call});
    CHECK(!history->lanes[lane].failed);
}

struct call *history_call(const struct history *history, unsigned lane, size_t index) {
    const struct buf *calls = &history->lanes[lane];
    return index < calls->len / sizeof(struct call) ? (struct call *)calls->data + index : NULL;
}

void history_free(struct history *history) {
    for (unsigned lane = 0; lane < HISTORY_LANES; lane++)
        buf_free(&history->lanes[lane]);
}

static enum cache_status status_due(const struct order *key, const struct call *call) {
    /* A flush takes no lock, so it can come between an eviction's choice and its record. */
    if (call->kind == CALL_SET || call->kind == CALL_FLUSH || call->kind == CALL_EVICT)
        return CACHE_OK;
    if (!key->present)
        return call->kind == CALL_APPEND ? CACHE_NOT_STORED : CACHE_NOT_FOUND;
    if (call->kind == CALL_CAS && call->compared != key->cas)
        return CACHE_EXISTS;
    return call->kind == CALL_INCR && !key->numeric ? CACHE_NOT_NUMERIC : CACHE_OK;
}

/* What is appended is never a digit. */
static bool write_value(struct order *key, const struct call *call, struct str value) {
    bool appends = call->kind == CALL_APPEND;
    bool cas_rose = call->cas > key->cas;
    key->present = true;
    key->cas = call->cas;
    key->digest = digest_more(appends ? key->digest : 0, value);
    key->numeric = !appends && str_to_u64(value, &key->number);
    return cas_rose;
}

/* Returns whether the call could have answered as it did. */
static bool apply(struct order *key, const struct call *call) {
    char digits[U64_DIGITS];
    if (call->status != status_due(key, call))
        return false;
    if (call->status != CACHE_OK)
        return true;
    switch (call->kind) {
    case CALL_GET:
    case CALL_EXPIRE:
        key->present = call->kind == CALL_GET;
        return call->cas == key->cas && call->digest == key->digest;
    case CALL_SET:
    case CALL_CAS:
    case CALL_APPEND:
        return write_value(key, call, call->value);
    case CALL_INCR:
        return call->number == key->number + 1 &&
               write_value(
                   key, call,
                   (struct str){digits, (size_t)(format_u64(digits, call->number) - digits)});
    default:
        key->present = false;
        return true;
    }
}

static void keep(struct orders *orders, const struct order *order) {
    for (size_t i = 0; i < orders->count; i++) {
        if (memcmp(&orders->all[i], order, sizeof *order) == 0)
            return;
    }
    CHECK(orders->count < ORDERS_MAX);
    orders->all[orders->count++] = *order;
}

/* A call may come next unless another that is still unplaced ended before it began. */
static void extend(const struct history *history, const struct order *order, struct orders *into) {
    uint64_t first_end = UINT64_MAX;
    const struct call *calls[HISTORY_LANES];
    for (unsigned lane = 0; lane < HISTORY_LANES; lane++) {
        calls[lane] = history_call(history, lane, order->placed[lane]);
        if (calls[lane])
            first_end = MIN(first_end, calls[lane]->ended);
    }
    for (unsigned lane = 0; lane < HISTORY_LANES; lane++) {
        struct order longer = *order;
        longer.placed[lane]++;
        if (calls[lane] && calls[lane]->began <= first_end && apply(&longer, calls[lane]))
            keep(into, &longer);
    }
}

bool history_is_linearizable(const struct history *history) {
    static struct orders generations[2];
    size_t calls = 0;
    for (unsigned lane = 0; lane < HISTORY_LANES; lane++)
        calls += history->lanes[lane].len / sizeof(struct call);
    generations[0].count = 0;
    keep(&generations[0], &(struct order){0});
    for (size_t step = 0; step < calls; step++) {
        const struct orders *from = &generations[step % 2];
        struct orders *into = &generations[(step + 1) % 2];
        into->count = 0;
        for (size_t i = 0; i < from->count; i++)
            extend(history, &from->all[i], into);
    }
    return generations[calls % 2].count > 0;
}
