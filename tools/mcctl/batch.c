#include "tools/mcctl/batch.h"

#include <math.h>
#include <stdlib.h>

#include "tools/mcctl/console.h"
#include "tools/mcctl/options.h"

/* Small enough for a socket's buffers, so that the reads are all sent before a value comes back. */
#define BATCH_KEY_BYTES (32 * KB)

/* Values are passed on whenever this much has been read. */
#define BATCH_VALUE_BYTES MB

/* Servers count time in whole seconds, and not in step. */
#define TTL_TOLERANCE 1

enum action { LEAVE, ADD, REPLACE, DELETE };

struct entry {
    struct str key;
    struct route route;
    struct item item; /* on the source */
    size_t value_offset;

    /* For the target in hand. */
    bool concerns_target;
    enum action action;
    uint64_t target_cas;
};

struct batch {
    struct job *job;
    struct node *source;
    enum batch_cause cause;
    size_t count;
    size_t key_bytes;
    struct entry entries[BATCH_KEYS];
    char keys[BATCH_KEY_BYTES];
};

/* The entries whose values are in memory. */
struct span {
    struct entry *begin;
    struct entry *end;
};

struct batch *batch_new(struct job *job, struct node *source, enum batch_cause cause) {
    struct batch *batch = allocated(calloc(1, sizeof(*batch)));
    batch->job = job;
    batch->source = source;
    batch->cause = cause;
    return batch;
}

void batch_free(struct batch *batch) {
    free(batch);
}

void batch_add(struct batch *batch, struct str key, struct route route) {
    if (!node_can_address(key)) {
        batch->job->refused++;
        return;
    }
    char *kept = memcpy(batch->keys + batch->key_bytes, key.at, key.len);
    batch->key_bytes += key.len;
    batch->entries[batch->count++] = (struct entry){.key = {kept, key.len}, .route = route};
    if (batch->count == BATCH_KEYS || batch->key_bytes + MAX_KEY > BATCH_KEY_BYTES)
        batch_run(batch);
}

/* Reads the source's replies from `first` on, until enough values are in memory. They stay there
 * until the next call. */
static struct span read_source(struct batch *batch, struct entry *first) {
    static struct buf values;
    double until_flush = ceil(batch->source->flush_at - seconds_now());
    struct span span = {first, first};
    values.len = 0;
    for (; span.end < batch->entries + batch->count && values.len < BATCH_VALUE_BYTES; span.end++) {
        struct item *item = &span.end->item;
        *item = node_read_item(batch->source, span.end->key);
        span.end->value_offset = values.len;
        buf_put(&values, item->value);
        if (until_flush > 0 && (item->ttl == NO_TTL || item->ttl > (uint64_t)until_flush))
            item->ttl = (uint64_t)until_flush;
    }
    if (values.failed)
        die("out of memory");
    for (struct entry *entry = span.begin; entry < span.end; entry++)
        entry->item.value.at = buf_str(&values).at + entry->value_offset;
    return span;
}

static bool is_same_ttl(uint64_t a, uint64_t b) {
    return (a == NO_TTL) == (b == NO_TTL) && MAX(a, b) - MIN(a, b) <= TTL_TOLERANCE;
}

/* A touch leaves the CAS value as it is, so only the guard can tell that a TTL is a client's. */
static bool is_current(const struct node *target, const struct entry *entry,
                       const struct item *copy) {
    const struct item *original = &entry->item;
    return original->flags == copy->flags && str_eq(original->value, copy->value) &&
           (is_same_ttl(original->ttl, copy->ttl) || guard_is_claimed(&target->guard, entry->key));
}

/* After the switch, a missing item may be one that a client deleted. quickslab reports that, and
 * the guard knows. The original does not, but its counters show whether anybody deletes at all.
 * If it is also a source they always do, and only a new write there justifies an add. */
static bool may_add(const struct batch *batch, struct node *target) {
    if (!batch->job->may_be_switched || target->feed.kind == FEED_EVERYTHING)
        return true;
    if (target->from_index >= 0)
        return batch->cause == CAUSE_CHANGE;
    if (!target->guard.is_closed && node_had_removals(target)) {
        tell_user("Clients are deleting on %s, so no more items are added there.",
                  target->server->name);
        target->guard.is_closed = true;
    }
    return true;
}

static enum action decide(const struct batch *batch, const struct node *target,
                          const struct entry *entry, const struct item *found) {
    mark_t mark = found->exists ? marks_lookup(&target->marks, found->cas) : MARK_NONE;
    if (found->exists && mark == MARK_NONE)
        return LEAVE;
    bool follows_source = mark == batch->source->mark;
    if (!entry->item.is_usable)
        return found->exists && (follows_source || batch->cause == CAUSE_CHANGE) ? DELETE : LEAVE;
    if (!node_can_hold(target, entry->key, &entry->item)) {
        batch->job->refused++;
        return found->exists ? DELETE : LEAVE;
    }
    if (!found->exists)
        return guard_allows(&target->guard, entry->key) ? ADD : LEAVE;
    /* An equal copy is rewritten to follow this source, unless replicas would take turns at it. */
    bool keeps_mark = follows_source || options.replicas > 0;
    return keeps_mark && is_current(target, entry, found) ? LEAVE : REPLACE;
}

/* Sets each entry's action. */
static void compare(struct batch *batch, struct span span, struct node *target) {
    bool must_look = batch->cause == CAUSE_CHANGE || !target->is_blank;
    bool is_concerned = false;
    for (struct entry *entry = span.begin; entry < span.end; entry++) {
        entry->action = LEAVE;
        entry->concerns_target = job_is_new_home(batch->job, entry->route, target);
        is_concerned |= entry->concerns_target;
    }
    if (!is_concerned)
        return;

    bool allows_adds = may_add(batch, target);
    for (struct entry *entry = span.begin; entry < span.end; entry++)
        if (entry->concerns_target && must_look)
            node_request_item(target, entry->key);
    for (struct entry *entry = span.begin; entry < span.end; entry++) {
        if (!entry->concerns_target)
            continue;
        struct item found = must_look ? node_read_item(target, entry->key) : (struct item){0};
        entry->target_cas = found.cas;
        if (found.exists || allows_adds)
            entry->action = decide(batch, target, entry, &found);
    }
    node_drain(target);
}

/* Returns what is left to do: a copy that could not be replaced is out of date, and must go. */
static enum action read_result(struct batch *batch, struct node *target, struct entry *entry) {
    if (entry->action == DELETE) {
        batch->job->removed += node_read_delete(target, entry->key);
        return LEAVE;
    }
    enum store_result result = node_read_store(target, entry->key, batch->source->mark);
    batch->job->copied += result == STORE_DONE;
    batch->job->refused += result == STORE_REFUSED;
    /* The barrier after next, since another thread's line can trail the next one. */
    if (entry->action == ADD && target->feed.kind == FEED_EVERYTHING)
        guard_note_add(&target->guard, entry->key, target->feed.barriers_sent + 2);
    return result == STORE_REFUSED && entry->action == REPLACE ? DELETE : LEAVE;
}

/* Carries out the actions. Returns whether that led to more. */
static bool write_target(struct batch *batch, struct span span, struct node *target) {
    for (struct entry *entry = span.begin; entry < span.end; entry++) {
        if (entry->action == DELETE)
            node_request_delete(target, entry->key, entry->target_cas);
        else if (entry->action != LEAVE)
            node_request_store(target, entry->key, &entry->item, entry->target_cas,
                               batch->source->mark);
    }
    bool has_more = false;
    for (struct entry *entry = span.begin; entry < span.end; entry++) {
        if (entry->action != LEAVE)
            entry->action = read_result(batch, target, entry);
        has_more |= entry->action != LEAVE;
    }
    return has_more;
}

void batch_run(struct batch *batch) {
    struct span all = {batch->entries, batch->entries + batch->count};
    for (struct entry *entry = all.begin; entry < all.end; entry++)
        node_request_item(batch->source, entry->key);
    for (struct span span = {all.begin, all.begin}; span.end < all.end;) {
        span = read_source(batch, span.end);
        for (struct node *target = batch->job->nodes; target < batch->job->end; target++) {
            if (target == batch->source || target->to_index < 0)
                continue;
            compare(batch, span, target);
            while (write_target(batch, span, target))
                continue;
        }
    }
    node_drain(batch->source);
    batch->count = batch->key_bytes = 0;
}

void batch_withdraw(struct job *job, struct node *target, struct str key) {
    if (!node_can_address(key))
        return;
    node_request_item(target, key);
    struct item found = node_read_item(target, key);
    node_drain(target);
    if (found.exists && marks_lookup(&target->marks, found.cas) != MARK_NONE) {
        node_request_delete(target, key, found.cas);
        job->removed += node_read_delete(target, key);
    }
}
