/* The rules of each operation. Each has a function that decides under the key's lock, and that may
 * run again if its write finds no room; so counting and events wait until it has run for good. */
#include "cache.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/log.h"
#include "engine/compress/backlog.h"
#include "engine/compress/requests.h"
#include "engine/events.h"
#include "engine/evict.h"
#include "engine/operation.h"
#include "engine/unlocked_get.h"
#include "engine/value.h"

_Static_assert(CACHE_KEY_MAX <= UINT8_MAX, "an item's header has one byte for the key's length");

/* -I counts these bytes for each item beside its key and value, as stock does, so that the same
 * values fit in both. */
#define LIMIT_OVERHEAD 59

/* No longer value is taken for a number. */
#define NUMBER_TEXT_MAX 128

HOT_PATH uint64_t cache_hash(struct str name) {
    return hash_key(name);
}

static unsigned group_of(const struct entry *entry) {
    return item_group(item_plain_size(entry->item));
}

static uint64_t cas_of(const struct entry *entry) {
    struct item_meta meta = item_meta(entry->item);
    return meta_cas(&meta);
}

/* 0 matches nothing, not even when -C has every CAS read as 0. */
static bool cas_matches(const struct entry *entry, uint64_t cas) {
    return cas != 0 && cas == cas_of(entry);
}

/* The fields that every new value starts with. This is a macro because copying a struct that a
 * function has just filled in stalls the processor. */
#define NEW_SPEC(entry, req)                                                                       \
    {                                                                                              \
        .key = (entry)->key.name, .meta = {                                                        \
            .serial = entry_new_serial(entry),                                                     \
            .own_cas = (req)->new_cas,                                                             \
            .accessed = (entry)->ctx->now_seconds,                                                 \
            .marks = (req)->binary_key ? MARK_BINARY_KEY : 0,                                      \
        }                                                                                          \
    }

static void inherit_flags_and_expiry(struct item_spec *spec, const struct item *old) {
    struct item_meta meta = item_meta(old);
    spec->meta.flags = meta.flags;
    spec->meta.expires = meta.expires;
}

static enum cache_status write_item(struct entry *entry, const struct item_spec *spec,
                                    struct cache_result *result) {
    if (!entry_write(entry, spec))
        return CACHE_NO_MEMORY;
    result->cas = meta_cas(&spec->meta);
    result->expires = spec->meta.expires;
    result->length = item_plain_length(entry->item);
    return CACHE_OK;
}

/* For an operation that needs the value of a compressed item. It is decided again once the item is
 * plain. */
static enum cache_status expand_first(struct entry *entry) {
    entry_fall_short(entry, SHORT_OF_EXPANSION);
    return CACHE_NO_MEMORY;
}

/* A macro, so that the event is not even built unless it is wanted. */
#define ANNOUNCE(entry, what, ...)                                                                 \
    do {                                                                                           \
        if (events_wanted(what))                                                                   \
            events_note(                                                                           \
                (entry)->ctx, (entry)->item,                                                       \
                (struct cache_event){.kind = (what), .key = (entry)->key.name, __VA_ARGS__});      \
    } while (0)

static void close_after_change(struct entry *entry) {
    ANNOUNCE(entry, EVENT_CHANGE);
    operation_close(entry);
}

/* Get, and touch */

static enum cache_status create_empty(struct entry *entry, const struct get_req *req,
                                      struct cache_hit *hit) {
    struct item_spec spec = NEW_SPEC(entry, req);
    spec.meta.expires = expiry_from(entry->ctx, req->create_exptime);
    if (!entry_write(entry, &spec))
        return CACHE_NO_MEMORY;
    stat_inc(&entry->ctx->stats, total_items);
    hit->earlier_expires = spec.meta.expires;
    hit->won = true;
    return CACHE_OK;
}

/* Whether this client is the one that is told to refresh the item: the W flag of a meta get. */
static bool wins(struct entry *entry, const struct get_req *req, uint64_t expires) {
    if (entry->item->marks & MARK_TOKEN_SENT)
        return false;
    return (req->may_win && entry->item->marks & MARK_STALE) ||
           (req->recache && expires != NEVER &&
            expires + TICKS_PER_SECOND <= expiry_from(entry->ctx, req->recache_exptime));
}

static enum flash_need need_of_get(const struct entry *entry, const struct get_req *req) {
    if (req->touch && !flash_can_expire(entry->ctx, req->exptime))
        return NEED_IN_RAM;
    return req->with_value ? NEED_VALUE : NEED_FIELDS;
}

static enum cache_status decide_get(struct entry *entry, const struct get_req *req,
                                    struct cache_hit *hit) {
    enum cache_status reached = OPERATION_REACH(entry, need_of_get(entry, req));
    if (reached != CACHE_OK)
        return reached;
    if (!entry->item)
        return req->create ? create_empty(entry, req, hit) : CACHE_NOT_FOUND;
    struct cache_client *client = entry->ctx->client;
    if (req->with_value && !value_is_affordable(entry->ctx, entry->item)) {
        client->wait.bytes = item_plain_length(entry->item);
        entry->shortage = SHORT_OF_BUFFER;
        return CACHE_WAIT;
    }
    hit->earlier_expires = item_expires(entry->item);
    uint64_t expires = req->touch ? expiry_from(entry->ctx, req->exptime) : hit->earlier_expires;
    hit->won = wins(entry, req, req->recache_after_touch ? expires : hit->earlier_expires);
    if (!req->touch)
        return CACHE_OK;
    struct item_meta meta = item_meta(entry->item);
    meta.expires = expires;
    return entry_update(entry, &meta) ? CACHE_OK : CACHE_NO_MEMORY;
}

static void deliver_flashed(struct entry *entry, const struct get_req *req, struct cache_hit *hit) {
    uint32_t packing = item_packing(entry->item);
    stat_add(&entry->ctx->stats, get_extstore, req->with_value);
    if (req->with_value && packing)
        compress_begin_read_of(entry->ctx, packing, flash_value(entry));
    else if (req->with_value)
        hit->value = (struct cache_value){.segment = flash_value(entry)};
    if (req->peek)
        return;
    if (req->with_value)
        compress_note_flash_read(entry, flash_value(entry));
    flash_note_hit(entry);
}

/* Returns whether the value is still to be expanded. */
static bool deliver(struct entry *entry, const struct get_req *req, struct cache_hit *hit) {
    struct item *item = entry->item;
    hit->item.key = entry->key.name; /* the item's own copy may go once it is unlocked */
    hit->value.pinned = NULL;
    bool expands = unlikely(item->extras & EXTRA_PACKING) && req->with_value;
    if (unlikely(entry->flashed))
        deliver_flashed(entry, req, hit);
    else if (expands)
        compress_begin_read(entry);
    else if (req->with_value)
        value_read(entry->ctx, item, &hit->value);
    item_note_access(entry->ctx, item,
                     (req->peek ? 0 : MARK_FETCHED) | (hit->won ? MARK_TOKEN_SENT : 0));
    return expands;
}

static void count_get(struct entry *entry, const struct get_req *req, const struct cache_hit *hit) {
    struct stats *stats = &entry->ctx->stats;
    if (req->touch && entry->item)
        group_inc(stats, hit->item.group, touch_hits);
    else if (req->touch && !req->misses_as_get)
        stat_inc(stats, touch_misses);
    else if (entry->item)
        group_inc(stats, hit->item.group, get_hits);
    else
        entry_count_miss(entry);
    if (req->with_value || req->misses_as_get)
        ANNOUNCE(entry, EVENT_GET);
}

static enum cache_status locked_get(struct cache_ctx *ctx, const struct get_req *req,
                                    struct cache_hit *hit) {
    struct entry entry;
    enum cache_status status;
    operation_open(&entry, ctx, req->key);
    if (!req->peek && !operation_is_resumed(&entry)) {
        compress_note_locked_read(&entry);
        entry_note_demand(&entry);
    }
    do
        status = decide_get(&entry, req, hit);
    while (operation_retry(&entry));
    if (operation_must_wait(&entry))
        return operation_suspend(&entry);

    bool expands = false;
    if (entry.item) {
        describe_item(ctx, entry.item, &hit->item);
        expands = status == CACHE_OK && deliver(&entry, req, hit);
    }
    if (!req->uncounted)
        count_get(&entry, req, hit);
    if (req->touch || (req->create && entry.lookup != LOOKUP_FOUND))
        ANNOUNCE(&entry, EVENT_CHANGE);
    operation_close(&entry);
    return expands ? compress_finish_read(ctx, &hit->value) : status;
}

OUT_OF_LINE HOT_PATH static enum cache_status
unusual_get(struct cache_ctx *ctx, const struct get_req *req, struct cache_hit *hit) {
    return locked_get(ctx, req, hit);
}

HOT_PATH enum cache_status cache_get(struct cache_ctx *ctx, const struct get_req *req,
                                     struct cache_hit *hit) {
    enum cache_status status;
    if (likely(unlocked_get(ctx, req, hit, &status)))
        return status;
    /* Only copies have their address passed on, so the caller's own can stay in registers. */
    struct get_req req_copy = *req;
    struct cache_hit hit_copy;
    status = unusual_get(ctx, &req_copy, &hit_copy);
    if (status == CACHE_OK)
        *hit = hit_copy;
    return status;
}

HOT_PATH enum cache_status cache_touch(struct cache_ctx *ctx, const struct cache_key *key,
                                       int64_t exptime) {
    struct cache_hit unused;
    return locked_get(ctx, &(struct get_req){.key = key, .touch = true, .exptime = exptime},
                      &unused);
}

/* Store */

bool cache_fits(size_t key_length, uint64_t value_length, uint32_t flags) {
    uint64_t overhead = key_length + LIMIT_OVERHEAD + (flags ? sizeof flags : 0);
    return value_length <= (uint64_t)load_relaxed(&settings.item_size_max) - overhead;
}

static bool is_older_cas(const struct entry *entry, const struct store_req *req) {
    return req->compare && req->accept_older && !store_extends(req) && req->cas != 0 &&
           req->cas < cas_of(entry);
}

static enum cache_status store_allowed(const struct entry *entry, const struct store_req *req) {
    if (!entry->item) {
        if (store_extends(req))
            return req->create ? CACHE_OK : CACHE_NOT_STORED;
        if (req->compare)
            return CACHE_NOT_FOUND;
        return req->mode == STORE_REPLACE ? CACHE_NOT_STORED : CACHE_OK;
    }
    if (req->compare)
        return cas_matches(entry, req->cas) || is_older_cas(entry, req) ? CACHE_OK : CACHE_EXISTS;
    return req->mode == STORE_ADD ? CACHE_NOT_STORED : CACHE_OK;
}

static enum flash_need need_of_store(const struct store_req *req, bool fits) {
    if (!fits || (req->mode == STORE_SET && !req->compare))
        return NEED_PRESENCE;
    return store_extends(req) ? NEED_IN_RAM : NEED_FIELDS;
}

static enum cache_status decide_store(struct entry *entry, const struct store_req *req,
                                      uint64_t expires, struct cache_result *result) {
    bool fits = cache_fits(req->key->name.len, req->value.len, req->flags);
    enum cache_status reached = OPERATION_REACH(entry, need_of_store(req, fits));
    if (reached != CACHE_OK)
        return reached;
    if (!fits)
        return CACHE_TOO_LARGE;
    enum cache_status allowed = store_allowed(entry, req);
    if (allowed != CACHE_OK)
        return allowed;

    const struct item *old = entry->item;
    struct item_spec spec = NEW_SPEC(entry, req);
    spec.meta.flags = req->flags;
    spec.meta.expires = expires;
    if (unlikely(req->upload))
        spec.kept = req->upload->item;
    else
        *(old && req->mode == STORE_APPEND ? &spec.after : &spec.before) = req->value;
    if (old && store_extends(req)) {
        inherit_flags_and_expiry(&spec, old);
        spec.meta.marks |= old->marks & MARK_BINARY_KEY;
        spec.kept = old;
        if (!cache_fits(spec.key.len, item_plain_length(old) + req->value.len, spec.meta.flags))
            return CACHE_NOT_STORED;
        if (item_packing(old))
            return expand_first(entry);
    } else if (old && is_older_cas(entry, req)) {
        spec.meta.expires = item_expires(old);
        spec.meta.marks |= MARK_STALE | (old->marks & MARK_TOKEN_SENT);
    }
    bool was_plain = old && !entry->flashed && !(old->extras & EXTRA_PACKING);
    enum cache_status status = write_item(entry, &spec, result);
    if (status == CACHE_OK && !backlog_offer(entry, was_plain))
        evict_allow_steps(entry->ctx);
    return status;
}

RARELY_RUN static void log_too_large(const struct store_req *req) {
    static struct log_limit limit;
    if (log_allowed(&limit))
        log_bytes(req->key->name, "refused a value of %zu bytes, as -I is %" PRId64 ", for the key",
                  req->value.len, settings.item_size_max);
}

static void count_store(struct entry *entry, const struct store_req *req, enum cache_status status,
                        unsigned group) {
    struct stats *stats = &entry->ctx->stats;
    stat_add(stats, total_items, status == CACHE_OK);
    group_inc(stats, group, cmd_set);
    if (status == CACHE_TOO_LARGE)
        stat_inc(stats, store_too_large);
    else if (status == CACHE_NO_MEMORY)
        group_inc(stats, group, store_no_memory);
    if (!req->compare || store_extends(req) || status == CACHE_TOO_LARGE ||
        status == CACHE_NO_MEMORY)
        stat_inc(stats, plain_sets);
    else if (status == CACHE_OK)
        group_inc(stats, group, cas_hits);
    else if (status == CACHE_EXISTS)
        group_inc(stats, group, cas_badval);
    else
        stat_inc(stats, cas_misses);
}

HOT_PATH enum cache_status cache_store(struct cache_ctx *ctx, const struct store_req *req,
                                       struct cache_result *result) {
    struct entry entry;
    enum cache_status status;
    backlog_make_way(ctx);
    evict_ahead(ctx);
    uint64_t expires = expiry_from(ctx, req->exptime);
    operation_open(&entry, ctx, req->key);
    do
        status = decide_store(&entry, req, expires, result);
    while (operation_retry(&entry));
    if (operation_must_wait(&entry))
        return operation_suspend(&entry);

    if (unlikely(req->upload) && req->upload->item == entry.item)
        req->upload->item = NULL;
    if (status != CACHE_OK && entry.item) {
        bool failed = status == CACHE_TOO_LARGE || status == CACHE_NO_MEMORY;
        if (failed && (req->mode == STORE_SET || req->failure_deletes))
            entry_delete(&entry);
        else if (req->mode == STORE_ADD)
            entry_note_demand(&entry);
    }
    unsigned group = entry.item && (status == CACHE_OK || status == CACHE_EXISTS)
                         ? group_of(&entry)
                         : item_group(sizeof(struct item) + req->key->name.len + req->value.len);
    count_store(&entry, req, status, group);
    ANNOUNCE(&entry, EVENT_STORE, .status = status, .group = group, .store = req);
    close_after_change(&entry);
    if (unlikely(status == CACHE_TOO_LARGE))
        log_too_large(req);
    return status;
}

/* Increment and decrement */

/* Digits, with blanks or a plus sign before them, up to a blank or the end. */
static bool read_number(const struct item *item, uint64_t *number) {
    if (item_plain_length(item) > NUMBER_TEXT_MAX)
        return false;
    struct str text = item_value(item).segment;
    if (str_to_u64(text, number))
        return true;
    text = str_trim(text);
    if (str_starts_with(text, STR("+")))
        text = str_skip(text, 1);
    size_t digits = 0;
    while (digits < text.len && !isspace((unsigned char)text.at[digits]))
        digits++;
    return str_to_u64((struct str){text.at, digits}, number);
}

static enum cache_status decide_arith(struct entry *entry, const struct arith_req *req,
                                      struct cache_result *result) {
    enum cache_status reached = OPERATION_REACH(entry, NEED_IN_RAM);
    if (reached != CACHE_OK)
        return reached;
    const struct item *old = entry->item;
    uint64_t number = req->initial;
    if (old) {
        if (req->cas != 0 && !cas_matches(entry, req->cas) && item_value_length(old) > 0)
            return CACHE_EXISTS;
        if (item_packing(old) && item_plain_length(old) <= NUMBER_TEXT_MAX)
            return expand_first(entry);
        if (!read_number(old, &number))
            return CACHE_NOT_NUMERIC;
        number = req->decrement ? number - MIN(number, req->delta) : number + req->delta;
    } else if (!req->create) {
        return CACHE_NOT_FOUND;
    }

    char digits[U64_DIGITS];
    struct item_spec spec = NEW_SPEC(entry, req);
    spec.before = (struct str){digits, (size_t)(format_u64(digits, number) - digits)};
    if (old) {
        inherit_flags_and_expiry(&spec, old);
        spec.meta.marks = old->marks;
    }
    if (req->touch || !old)
        spec.meta.expires = expiry_from(entry->ctx, old ? req->exptime : req->create_exptime);
    result->number = number;
    result->earlier_expires = old ? item_expires(old) : spec.meta.expires;
    return write_item(entry, &spec, result);
}

static void count_arith(struct entry *entry, const struct arith_req *req,
                        enum cache_status status) {
    struct stats *stats = &entry->ctx->stats;
    if (entry->lookup != LOOKUP_FOUND) {
        stat_add(stats, total_items, status == CACHE_OK);
        stat_add(stats, incr_misses, status != CACHE_OK && !req->decrement);
        stat_add(stats, decr_misses, status != CACHE_OK && req->decrement);
    } else if (status == CACHE_OK && req->decrement) {
        group_inc(stats, group_of(entry), decr_hits);
    } else if (status == CACHE_OK) {
        group_inc(stats, group_of(entry), incr_hits);
    }
}

HOT_PATH enum cache_status cache_arith(struct cache_ctx *ctx, const struct arith_req *req,
                                       struct cache_result *result) {
    struct entry entry;
    enum cache_status status;
    operation_open(&entry, ctx, req->key);
    if (!operation_is_resumed(&entry))
        entry_note_demand(&entry);
    do
        status = decide_arith(&entry, req, result);
    while (operation_retry(&entry));
    if (operation_must_wait(&entry))
        return operation_suspend(&entry);
    count_arith(&entry, req, status);
    close_after_change(&entry);
    return status;
}

/* Delete */

/* For a delete that keeps the key, and only marks the item stale or empties its value. */
static bool keep_remains(struct entry *entry, const struct delete_req *req) {
    struct item_meta meta = item_meta(entry->item);
    if (req->invalidate) {
        meta.serial = entry_new_serial(entry);
        meta.own_cas = 0;
        meta.marks = (meta.marks | MARK_STALE) & ~(unsigned)MARK_TOKEN_SENT;
    }
    if (req->new_cas != 0)
        meta.own_cas = req->new_cas;
    if (req->touch || req->empty)
        meta.expires = expiry_from(entry->ctx, req->exptime);
    if (!req->empty)
        return entry_update(entry, &meta);
    meta.flags = req->flags;
    meta.marks &= MARK_BINARY_KEY | (req->invalidate ? MARK_STALE : 0);
    return entry_write(entry, &(struct item_spec){.meta = meta, .key = entry->key.name});
}

static enum flash_need need_of_delete(const struct delete_req *req) {
    if (req->invalidate && !req->empty)
        return NEED_IN_RAM;
    return req->compare || req->empty || events_wanted(EVENT_DELETE) ? NEED_FIELDS : NEED_PRESENCE;
}

static enum cache_status decide_delete(struct entry *entry, const struct delete_req *req) {
    enum cache_status reached = OPERATION_REACH(entry, need_of_delete(req));
    if (reached == CACHE_WAIT)
        return reached;
    if (!entry->item)
        return CACHE_NOT_FOUND;
    if (req->compare && !cas_matches(entry, req->cas))
        return CACHE_EXISTS;
    if (req->invalidate || req->empty)
        return reached == CACHE_OK && keep_remains(entry, req) ? CACHE_OK : CACHE_NO_MEMORY;
    return CACHE_OK;
}

HOT_PATH enum cache_status cache_delete(struct cache_ctx *ctx, const struct delete_req *req) {
    struct entry entry;
    enum cache_status status;
    operation_open(&entry, ctx, req->key);
    do
        status = decide_delete(&entry, req);
    while (operation_retry(&entry));
    if (operation_must_wait(&entry))
        return operation_suspend(&entry);

    if (!req->invalidate)
        ANNOUNCE(&entry, EVENT_DELETE, .status = status, .delete = req);
    if (status == CACHE_NOT_FOUND || status == CACHE_EXISTS) {
        stat_inc(&ctx->stats, delete_misses);
        if (status == CACHE_NOT_FOUND)
            entry_forget(&entry);
    } else {
        group_add(&ctx->stats, group_of(&entry), delete_hits, !req->invalidate);
        stat_add(&ctx->stats, total_items, req->empty && status == CACHE_OK);
        /* Without room for its remains the item goes whole: its value must not outlive this. */
        if (status == CACHE_NO_MEMORY || !(req->invalidate || req->empty))
            entry_delete(&entry);
        status = CACHE_OK;
    }
    ANNOUNCE(&entry, EVENT_CHANGE, .delete = req);
    operation_close(&entry);
    return status;
}
