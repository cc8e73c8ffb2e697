#include "bench/workload.h"

#include <math.h>

#include "bench/data.h"
#include "bench/records.h"

enum { APPENDED_BYTES = 8, KEYS_PER_GETS = 200 };

void workload_set_sizes(struct workload *work, size_t low, size_t high) {
    uint64_t state = 0;
    double spread = high > low ? (double)high / (double)low : 1;
    for (size_t i = 0; i < VALUE_SIZES; i++) {
        double share = random_below(&state, 1000001) / 1e6;
        work->value_sizes[i] = lround((double)low * pow(spread, share));
    }
}

static struct str value_for(const struct workload *work, uint32_t id) {
    if (work->records)
        return record_of(id);
    return work->counters ? COUNTER_START : value_of(id, work->value_sizes[id % VALUE_SIZES]);
}

static uint32_t key_at(const struct workload *work, size_t place) {
    return work->order ? work->order[place] : place;
}

static uint32_t next_key(struct workload *work) {
    return work->each_once ? key_at(work, work->next++) : random_below(&work->random, work->keys);
}

static size_t add_get(struct workload *work, struct batch *batch) {
    size_t count = 0;
    begin_get(batch);
    for (; count < work->keys_per_get && !workload_finished(work); count++) {
        uint32_t id = next_key(work);
        if (work->operation == OP_MISS)
            add_miss(batch, work->keys + id);
        else
            add_hit(batch, id, value_for(work, id));
    }
    end_get(batch);
    return count;
}

static size_t add_request(struct workload *work, struct batch *batch) {
    enum operation operation = work->operation;
    if (operation == OP_GET && random_below(&work->random, 100) < work->set_percent)
        operation = OP_SET;
    if (operation == OP_GET || operation == OP_MISS)
        return add_get(work, batch);

    size_t place = work->next;
    uint32_t id = next_key(work);
    if (operation == OP_SET)
        add_set(batch, id, value_for(work, id));
    else if (operation == OP_INCR)
        add_incr(batch, id);
    else if (operation == OP_TOUCH)
        add_touch(batch, id);
    else if (operation == OP_APPEND)
        add_append(batch, id, value_of(id, APPENDED_BYTES));
    else if (operation == OP_DELETE)
        add_delete(batch, id);
    else
        add_cas(batch, id, value_for(work, id), work->cas[place]);
    return 1;
}

size_t workload_next(struct workload *work, struct batch *batch) {
    batch->protocol = work->protocol;
    batch->key_stem = work->key_stem;
    batch->ttl = work->ttl;
    size_t keys = 0;
    for (size_t i = 0; i < work->depth && !workload_finished(work); i++)
        keys += add_request(work, batch);
    return keys;
}

/* Reads "VALUE key flags size cas" and the data block. */
static uint64_t take_cas(struct link *link) {
    struct str line = link_line(link), rest = line;
    for (int skipped = 0; skipped < 3; skipped++)
        str_token(&rest);
    uint64_t size, cas;
    if (!str_to_u64(str_token(&rest), &size) || !str_to_u64(str_token(&rest), &cas))
        wrong_reply(line);
    link_take(link, size + 2);
    return cas;
}

void workload_read_cas(struct workload *work, const struct endpoint *server) {
    struct link link = link_open(server);
    struct buf request = {0};
    for (size_t first = work->next; first < work->end; first += KEYS_PER_GETS) {
        size_t end = MIN(first + KEYS_PER_GETS, work->end);
        buf_put(&request, STR("gets"));
        for (size_t place = first; place < end; place++) {
            buf_put(&request, STR(" "));
            put_key(&request, work->key_stem, key_at(work, place));
        }
        buf_put(&request, STR("\r\n"));
        link_send(&link, &request);
        for (size_t place = first; place < end; place++)
            work->cas[place] = take_cas(&link);
        struct str last = link_line(&link);
        if (!str_eq(last, STR("END")))
            wrong_reply(last);
    }
    buf_free(&request);
    link_close(&link);
}
