#include "engine/flash/fetcher.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/settings.h"
#include "engine/flash/appender.h"

/* A disk that finishes no read for this long has stalled. */
#define STALL_MS 3000
/* Reading a record of this size costs no more than reading its head. */
#define SMALL_RECORD (2 * KB)
/* A set with more fetches than this drops its oldest. Far fewer are ever read ahead, so that one
 * was read for a request that turned out not to need it. */
#define FETCHES_PER_SET 256

/* The workers' reads together take at most 1/BUFFER_SHARE of --buffer-memory. */
#define BUFFER_SHARE 4

static size_t allowance(void) {
    return (size_t)(load_relaxed(&settings.buffer_memory) / BUFFER_SHARE /
                    load_relaxed(&settings.num_threads));
}

/* Direct IO reads whole sectors, so a read begins this many bytes before its record. */
static size_t lead_of(const struct fetch *fetch) {
    return fetch->place.address % device.alignment;
}

static size_t memory_for(const struct fetch *fetch) {
    return roundup(lead_of(fetch) + fetch->length, device.alignment);
}

static struct fetch *first_of(const struct list *list) {
    return LIST_MEMBER(list->first, struct fetch, in_fetcher);
}

/* Needed whenever a fetch is queued or memory is freed. The submission that follows starts what now
 * fits, and tells the buffer budget how much is held. */
static void schedule(struct fetcher *fetcher) {
    if (!fetcher->scheduled && fetcher->hooks.schedule) {
        fetcher->scheduled = true;
        fetcher->hooks.schedule(fetcher->hooks.context);
    }
}

/* A fetch's life */

static void destroy(struct fetcher *fetcher, struct fetch *fetch) {
    fetcher->promised -= memory_for(fetch);
    if (fetch->memory)
        add_relaxed(&fetcher->held, -memory_for(fetch));
    free(fetch->memory);
    free(fetch);
}

static void leave_set(struct fetch *fetch) {
    struct fetch_set *set = fetch->set;
    list_remove(&set->fetches, &fetch->in_set);
    set->count--;
    set->reading -= fetch->state == FETCH_READING;
    if (set->awaited == fetch)
        set->awaited = NULL;
    fetch->set = NULL;
}

/* Drops a fetch that nobody wants any more. If the kernel still has it, it is destroyed only when
 * its read comes back. */
static void abandon(struct fetcher *fetcher, struct fetch *fetch) {
    leave_set(fetch);
    if (fetch->in_kernel)
        return;
    list_remove(fetch->state == FETCH_QUEUED ? &fetcher->queued : &fetcher->ended,
                &fetch->in_fetcher);
    destroy(fetcher, fetch);
}

static void begin(struct fetcher *fetcher, struct fetch *fetch) {
    list_remove(&fetcher->queued, &fetch->in_fetcher);
    list_append(&fetcher->reading, &fetch->in_fetcher);
    fetch->state = FETCH_READING;
    fetch->set->reading++;
}

/* A set is woken only when all its reads have ended, so that a multiget is answered in one turn. */
static void conclude(struct fetcher *fetcher, struct fetch *fetch, enum fetch_state state) {
    struct fetch_set *set = fetch->set;
    if (!set || fetch->state != FETCH_READING)
        return;
    fetch->state = state;
    if (--set->reading == 0 && set->awaited && fetch_has_ended(set->awaited) && fetcher->hooks.wake)
        fetcher->hooks.wake(set);
}

static void end(struct fetcher *fetcher, struct fetch *fetch, enum fetch_state state) {
    conclude(fetcher, fetch, state);
    list_remove(&fetcher->reading, &fetch->in_fetcher);
    if (fetch->set) {
        list_append(&fetcher->ended, &fetch->in_fetcher);
    } else {
        destroy(fetcher, fetch);
        schedule(fetcher);
    }
}

/* Ends a fetch for which `count` bytes have arrived, or a negated errno. */
static void receive(struct fetcher *fetcher, struct fetch *fetch, ssize_t count) {
    struct str bytes = {device_align(fetch->memory) + lead_of(fetch),
                        (size_t)MAX(count - (ssize_t)lead_of(fetch), 0)};
    if (record_parse(bytes, fetch->place, &fetch->record) &&
        (!fetch->has_value || record_value_is_intact(bytes, &fetch->record))) {
        stat_inc(fetcher->stats, extstore_objects_read);
        stat_add(fetcher->stats, extstore_bytes_read, fetch->length);
        end(fetcher, fetch, FETCH_DONE);
        return;
    }
    /* It is no fault if the item has gone meanwhile, and its page has been used again. */
    if (page_at(fetch->place.address)->salt == fetch->place.salt) {
        int error = count < 0 ? (int)-count : bytes.len < fetch->length ? ENODATA : EBADMSG;
        stat_add(fetcher->stats, badcrc_from_extstore, error == EBADMSG);
        device_report(DEVICE_READ, fetch->place.address, error);
    }
    end(fetcher, fetch, FETCH_FAILED);
}

/* Asking */

struct fetch *fetcher_find(const struct fetch_set *set, struct fetch_request request) {
    LIST_EACH (struct fetch, fetch, &set->fetches, in_set) {
        if (record_places_are_equal(fetch->place, request.place) &&
            (fetch->has_value || !request.value))
            return fetch;
    }
    return NULL;
}

static struct fetch plan(struct fetch_request request) {
    bool whole = request.value || request.size <= SMALL_RECORD;
    /* The index rounds sizes up, so a read could otherwise run past the end of the file. */
    size_t rest_of_page = device.page_size - request.place.address % device.page_size;
    return (struct fetch){.place = request.place,
                          .wants_value = request.value,
                          .has_value = whole,
                          .length = MIN(whole ? request.size : RECORD_HEAD_MAX, rest_of_page)};
}

static struct fetch *enqueue(struct fetcher *fetcher, struct fetch_set *set, struct fetch planned) {
    struct fetch *oldest = LIST_MEMBER(set->fetches.first, struct fetch, in_set);
    struct fetch *fetch = malloc(sizeof *fetch);
    if (!fetch)
        return NULL;
    *fetch = planned;
    fetch->set = set;
    set->count++;
    list_append(&set->fetches, &fetch->in_set);
    list_append(&fetcher->queued, &fetch->in_fetcher);
    fetcher->promised += memory_for(fetch);
    if (oldest && set->count > FETCHES_PER_SET)
        abandon(fetcher, oldest);
    schedule(fetcher);
    return fetch;
}

struct fetch *fetcher_ask(struct fetcher *fetcher, struct fetch_set *set,
                          struct fetch_request request) {
    struct fetch *fetch = fetcher_find(set, request);
    if (!fetch)
        fetch = enqueue(fetcher, set, plan(request));
    set->awaited = fetch && !fetch_has_ended(fetch) ? fetch : NULL;
    return fetch;
}

void fetcher_resume(struct fetcher *fetcher, struct fetch_set *set) {
    set->awaited = NULL;
    if (fetcher->queued.first)
        schedule(fetcher);
}

bool fetcher_ask_ahead(struct fetcher *fetcher, struct fetch_set *set,
                       struct fetch_request request) {
    struct fetch planned = plan(request);
    return fetcher_find(set, request) ||
           (fetcher->promised + memory_for(&planned) <= allowance() / 2 &&
            enqueue(fetcher, set, planned));
}

static void destroy_spent(struct fetcher *fetcher) {
    if (fetcher->spent)
        destroy(fetcher, fetcher->spent);
    fetcher->spent = NULL;
}

void fetcher_spend(struct fetcher *fetcher, struct fetch *fetch) {
    destroy_spent(fetcher);
    if (fetch->state == FETCH_FAILED) {
        abandon(fetcher, fetch);
    } else {
        leave_set(fetch);
        list_remove(&fetcher->ended, &fetch->in_fetcher);
        fetcher->spent = fetch;
    }
    schedule(fetcher);
}

void fetcher_forget(struct fetcher *fetcher, struct fetch_set *set) {
    if (set->count > 0)
        schedule(fetcher);
    LIST_EACH (struct fetch, fetch, &set->fetches, in_set)
        abandon(fetcher, fetch);
}

/* Reading */

static bool has_room(const struct fetcher *fetcher, size_t bytes) {
    size_t held = load_relaxed(&fetcher->held);
    return held == 0 || held + bytes <= allowance();
}

/* Takes memory back from clients that have not come for their records, if that is the only way. */
static bool make_room(struct fetcher *fetcher, size_t bytes) {
    LIST_EACH (struct fetch, fetch, &fetcher->ended, in_fetcher) {
        if (has_room(fetcher, bytes) || fetcher->reading.first)
            break;
        if (!fetch->set->awaited || !fetch_has_ended(fetch->set->awaited))
            abandon(fetcher, fetch);
    }
    return has_room(fetcher, bytes);
}

/* Begins a fetch, and returns true if it needs a read from the disk. Otherwise it has ended: its
 * record was still in a write buffer, or it has failed. */
static bool prepare(struct fetcher *fetcher, struct fetch *fetch) {
    size_t bytes = memory_for(fetch);
    begin(fetcher, fetch);
    fetch->memory = fetcher->stalled ? NULL : malloc(bytes + device.alignment);
    if (!fetch->memory) {
        stat_add(fetcher->stats, get_oom_extstore, !fetcher->stalled);
        end(fetcher, fetch, FETCH_FAILED);
        return false;
    }
    add_relaxed(&fetcher->held, bytes);
    if (appender_copy(fetch->place, device_align(fetch->memory) + lead_of(fetch), fetch->length)) {
        receive(fetcher, fetch, (ssize_t)bytes);
        return false;
    }
    struct aio_read *read = &fetch->read;
    *read = (struct aio_read){.bytes = device_align(fetch->memory), .length = bytes};
    read->fd = device_locate(fetch->place.address - lead_of(fetch), &read->offset)->fd;
    fetch->in_kernel = true;
    return true;
}

void fetcher_submit(struct fetcher *fetcher) {
    struct aio_read *reads[AIO_DEPTH_MAX];
    unsigned count = 0;
    fetcher->scheduled = false;
    destroy_spent(fetcher);
    for (struct fetch *fetch; (fetch = first_of(&fetcher->queued));) {
        bool may_start = load_relaxed(&fetcher->active) + count < fetcher->depth &&
                         make_room(fetcher, memory_for(fetch));
        if (!may_start && !fetcher->stalled)
            break;
        if (prepare(fetcher, fetch))
            reads[count++] = &fetch->read;
    }
    if (count == 0)
        return;
    if (load_relaxed(&fetcher->active) == 0)
        fetcher->progress_ms = clock_ms();
    add_relaxed(&fetcher->active, count);
    aio_queue_submit(&fetcher->queue, reads, count);
}

static void give_up_on_disk(struct fetcher *fetcher) {
    fetcher->stalled = true;
    device_report(DEVICE_READ, first_of(&fetcher->reading)->place.address, ETIMEDOUT);
    LIST_EACH (struct fetch, fetch, &fetcher->reading, in_fetcher)
        conclude(fetcher, fetch, FETCH_FAILED);
}

static void collect(struct fetcher *fetcher, bool wait) {
    struct aio_read *reads[AIO_DEPTH_MAX];
    if (load_relaxed(&fetcher->active) == 0)
        return;
    unsigned count = aio_queue_collect(&fetcher->queue, reads, wait);
    add_relaxed(&fetcher->active, -count);
    for (unsigned i = 0; i < count; i++) {
        struct fetch *fetch = CONTAINER_OF(reads[i], struct fetch, read);
        fetch->in_kernel = false;
        receive(fetcher, fetch, reads[i]->result);
    }
    if (count > 0) {
        fetcher->progress_ms = clock_ms();
        fetcher->stalled = false;
    } else if (!fetcher->stalled && clock_ms() >= fetcher->progress_ms + STALL_MS) {
        give_up_on_disk(fetcher);
    }
    if (fetcher->queued.first)
        schedule(fetcher);
}

void fetcher_collect(struct fetcher *fetcher) {
    collect(fetcher, false);
}

void fetcher_wait(struct fetcher *fetcher, struct fetch_set *set) {
    while (set->awaited && !fetch_has_ended(set->awaited)) {
        fetcher_submit(fetcher);
        collect(fetcher, !fetch_has_ended(set->awaited));
    }
}

bool fetcher_open(struct fetcher *fetcher, unsigned depth, struct stats *stats) {
    *fetcher = (struct fetcher){.depth = depth, .stats = stats};
    return aio_queue_open(&fetcher->queue, depth);
}

void fetcher_close(struct fetcher *fetcher) {
    aio_queue_close(&fetcher->queue);
    destroy_spent(fetcher);
    struct list *lists[] = {&fetcher->queued, &fetcher->reading, &fetcher->ended};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        LIST_EACH (struct fetch, fetch, lists[i], in_fetcher)
            destroy(fetcher, fetch);
    }
}
