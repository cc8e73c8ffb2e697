#include "tools/mcctl/batch.h"

#include <math.h>
#include <stdlib.h>

#include "tools/mcctl/options.h"

/* Few enough for a socket's buffers, so that all the requests can be sent before any is answered.
 */
#define BATCH_KEY_BYTES (32 * KB)

/* Values are passed on whenever this much has been read. */
#define BATCH_VALUE_BYTES MB

/* Servers count time in whole seconds, and their seconds do not begin together. */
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

/* After the switch, an item that a target lacks may be one that a client deleted there. quickslab
 * reports such deletes, and the guard remembers them. The original memcached does not, but its
 * counters show whether clients delete anything at all. On a server that is also a source they
 * always do, so there an item is added only when a client has just written it. */
static bool may_add(const struct batch *batch, struct node *target) {
    if (!batch->job->may_be_switched || target->feed.kind == FEED_EVERYTHING)
        return true;
    if (target->from_index >= 0)
        return batch->cause != CAUSE_PASS;
    if (!target->guard.is_closed)
        job_check_removals(batch->job, target);
    return true;
}

/* Whether a client has removed or invalidated the original, so that a value which another client
 * wrote on the target may be out of date. With replicas, clients also act on keys that a server
 * has merely lost, so there it takes a delete. */
static bool is_invalidated(const struct batch *batch, const struct item *original) {
    return batch->cause == CAUSE_DELETE || original->is_stale ||
           (!original->exists && batch->cause != CAUSE_PASS && options.replicas == 0);
}

static enum action decide(const struct batch *batch, const struct node *target,
                          const struct entry *entry, const struct item *found) {
    const struct item *original = &entry->item;
    mark_t mark = node_mark_of(target, found);
    if (found->exists && mark == MARK_NONE) {
        bool is_equal = original->is_usable && str_eq(original->value, found->value);
        return is_invalidated(batch, original) && !is_equal ? DELETE : LEAVE;
    }
    bool follows_source = mark == batch->source->mark;
    if (!original->is_usable) {
        bool was_lost = !original->exists && batch->source->has_lost_items;
        bool is_outdated = batch->cause != CAUSE_PASS || (follows_source && !was_lost);
        return found->exists && is_outdated ? DELETE : LEAVE;
    }
    if (!node_can_hold(target, entry->key, &entry->item)) {
        batch->job->refused++;
        return found->exists ? DELETE : LEAVE;
    }
    if (!found->exists)
        return guard_allows(&target->guard, entry->key) ? ADD : LEAVE;
    /* An equal copy of another source is rewritten, so that it follows this one. Not so with
     * replicas, where each of a key's sources would claim it in every pass. */
    bool keeps_mark = follows_source || options.replicas > 0;
    return keeps_mark && is_current(target, entry, found) ? LEAVE : REPLACE;
}

/* Sets each entry's action. */
static void compare(struct batch *batch, struct span span, struct node *target) {
    bool must_look = batch->cause != CAUSE_PASS || !target->is_blank;
    bool is_concerned = false;
    for (struct entry *entry = span.begin; entry < span.end; entry++) {
        entry->action = LEAVE;
        entry->concerns_target = job_is_new_home(batch->job, entry->route, target) &&
                                 !(batch->cause == CAUSE_RECHECK && entry->item.exists);
        is_concerned |= entry->concerns_target;
    }
    if (!is_concerned)
        return;

    bool allows_adds = may_add(batch, target);
    for (struct entry *entry = span.begin; entry < span.end; entry++)
        if (entry->concerns_target && must_look)
            meta_request_item(&target->wire, entry->key);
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
    enum outcome result = node_read_store(target, entry->key, batch->source->mark);
    batch->job->copied += result == OUTCOME_DONE;
    batch->job->refused += result == OUTCOME_REFUSED;
    /* A server's threads report independently, so a client's earlier delete can be reported after
     * the next barrier. Only the one after that confirms the add. */
    if (entry->action == ADD && target->feed.kind == FEED_EVERYTHING)
        guard_note_add(&target->guard, entry->key, target->feed.barriers_sent + 2);
    return result == OUTCOME_REFUSED && entry->action == REPLACE ? DELETE : LEAVE;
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

static void update_targets(struct batch *batch, struct span span) {
    for (struct node *target = batch->job->nodes; target < batch->job->end; target++) {
        if (target == batch->source || target->to_index < 0)
            continue;
        compare(batch, span, target);
        while (write_target(batch, span, target))
            continue;
    }
}

/* A new mark is a store, which would make a stale item fresh. Such an item is left unmarked. */
static void retire(struct node *source, struct span span) {
    for (struct entry *entry = span.begin; entry < span.end; entry++)
        if (entry->item.is_usable && entry->item.cas != 0)
            node_change_mark(source, entry->key, entry->item.cas, MARK_RETIRED);
}

static void run_batch(struct batch *batch) {
    struct span all = {batch->entries, batch->entries + batch->count};
    for (struct entry *entry = all.begin; entry < all.end; entry++)
        meta_request_item(&batch->source->wire, entry->key);
    for (struct span span = {all.begin, all.begin}; span.end < all.end;) {
        span = read_source(batch, span.end);
        if (wire_failed(&batch->source->wire))
            break; /* Its silence must not be taken for deletes. */
        if (batch->cause == CAUSE_RETIRE)
            retire(batch->source, span);
        else
            update_targets(batch, span);
    }
    node_drain(batch->source);
    batch->count = batch->key_bytes = 0;
}

static struct batch *batch_for(struct job *job, struct node *source, enum batch_cause cause) {
    if (!job->batches)
        job->batches = allocated(calloc(job->node_count * CAUSES, sizeof(struct batch *)));
    struct batch **slot = &job->batches[(source - job->nodes) * CAUSES + cause];
    if (!*slot) {
        *slot = allocated(calloc(1, sizeof(struct batch)));
        (*slot)->job = job;
        (*slot)->source = source;
        (*slot)->cause = cause;
    }
    return *slot;
}

void batch_add(struct job *job, struct node *source, enum batch_cause cause, struct str key,
               struct route route) {
    if (!meta_can_address(key)) {
        job->refused += cause == CAUSE_PASS || cause == CAUSE_CHANGE;
        return;
    }
    struct batch *batch = batch_for(job, source, cause);
    char *kept = memcpy(batch->keys + batch->key_bytes, key.at, key.len);
    batch->key_bytes += key.len;
    batch->entries[batch->count++] = (struct entry){.key = {kept, key.len}, .route = route};
    if (batch->count == BATCH_KEYS || batch->key_bytes + MAX_KEY > BATCH_KEY_BYTES)
        run_batch(batch);
}

void batches_run(struct job *job) {
    for (size_t i = 0; job->batches && i < job->node_count * CAUSES; i++)
        if (job->batches[i] && job->batches[i]->count > 0)
            run_batch(job->batches[i]);
}

void batches_free(struct job *job) {
    for (size_t i = 0; job->batches && i < job->node_count * CAUSES; i++)
        free(job->batches[i]);
    free(job->batches);
    job->batches = NULL;
}

void batch_withdraw(struct job *job, struct node *target, struct str key) {
    if (!meta_can_address(key))
        return;
    meta_request_item(&target->wire, key);
    struct item found = node_read_item(target, key);
    node_drain(target);
    if (node_mark_of(target, &found) != MARK_NONE) {
        node_request_delete(target, key, found.cas);
        job->removed += node_read_delete(target, key);
    }
}
