/* Loading a saved cache. Each item is stored as a client's would be, but with its old history and
 * with the policy's clock stopped. If they do not all fit, eviction keeps the most valuable. */
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/compress/compress.h"
#include "engine/flash/saved_index.h"
#include "engine/flush.h"
#include "engine/operation.h"
#include "engine/restart_file.h"
#include "engine/restart_format.h"
#include "engine/restart_stream.h"

struct loaded_item {
    struct cache_key key;
    struct item_spec spec;
    unsigned uses, age;
};

struct load {
    struct cache_ctx *ctx;
    struct block_reader reader;
    uint32_t version;
    uint64_t set_back_ms; /* how far the wall clock is behind the time of saving */
    uint64_t down_seconds;
    bool flushed;
    uint64_t offered, dead, too_large, damaged;
    struct buf expanded;
    /* These point into the reader's buffer. */
    size_t batch_count;
    struct loaded_item batch[CACHE_BATCH];
};

/* Storing */

static void store(struct cache_ctx *ctx, const struct loaded_item *item) {
    struct entry entry;
    bool stored;
    operation_open(&entry, ctx, &item->key);
    do
        stored = entry_write(&entry, &item->spec);
    while (operation_retry(&entry));
    if (stored)
        *slot_history(entry.slot) = history_of(item_size(entry.item), item->uses, item->age);
    /* Loading must not count as traffic, which would age other items and sample hot keys. */
    ctx->tally.filled = ctx->tally.used = 0;
    ctx->until_sample = 1;
    operation_close(&entry);
}

/* With compression off, the item is stored plain. */
static void store_expanded(struct load *load, struct loaded_item *item) {
    struct item_spec *spec = &item->spec;
    size_t length = packing_length(spec->packing);
    char *plain = buf_reserve(&load->expanded, length);
    enum codec_status status =
        plain ? compress_expand(load->ctx, spec->packing, spec->before, plain) : CODEC_NO_MEMORY;
    load->damaged += status == CODEC_DAMAGED;
    if (status != CODEC_OK)
        return;
    spec->before = (struct str){plain, length};
    spec->packing = 0;
    store(load->ctx, item);
}

static void store_batch(struct load *load) {
    struct cache_key *keys[CACHE_BATCH] = {0};
    for (size_t i = 0; i < load->batch_count; i++)
        keys[i] = &load->batch[i].key;
    cache_prefetch(load->ctx, keys, load->batch_count);
    for (size_t i = 0; i < load->batch_count; i++) {
        if (load->batch[i].spec.packing && !settings.compress)
            store_expanded(load, &load->batch[i]);
        else
            store(load->ctx, &load->batch[i]);
    }
    load->batch_count = 0;
}

/* Reading */

static bool need(struct load *load, size_t count) {
    if (load->reader.ready.len < count)
        store_batch(load);
    return reader_need(&load->reader, count);
}

/* The next bytes, which stay where they are until the batch has been stored; or NULL. */
static const void *take(struct load *load, size_t count) {
    if (!need(load, count))
        return NULL;
    const char *bytes = load->reader.ready.at;
    load->reader.ready = str_skip(load->reader.ready, count);
    return bytes;
}

/* An optional field of up to 8 bytes, or 0. A failure shows when the key is read. */
static uint64_t take_field(struct load *load, bool present, size_t size) {
    uint64_t field = 0;
    const void *bytes = present ? take(load, size) : NULL;
    if (bytes)
        memcpy(&field, bytes, size);
    return le64toh(field);
}

static uint64_t tick_of(const struct load *load, uint64_t wall_ms) {
    return wall_ms == 0 ? NEVER : expiry_from_wall_ms((int64_t)(wall_ms - load->set_back_ms));
}

static bool read_summary(struct load *load) {
    const struct restart_summary *summary = take(load, sizeof *summary);
    if (!summary)
        return false;
    /* A clock that went back counts as no time at all, so that it lengthens no life. */
    uint64_t now = (uint64_t)clock_wall_us() / 1000;
    uint64_t saved_at = le64toh(summary->saved_at);
    load->set_back_ms = saved_at - MIN(saved_at, now);
    load->down_seconds = (now - MIN(saved_at, now)) / 1000;

    uint64_t flush = tick_of(load, le64toh(summary->flush_at));
    load->flushed = has_expired(flush, load->ctx->now);
    if (!load->flushed)
        flush_schedule(flush);
    /* New serials are always above their stripe's last, so no CAS from before the restart is given
     * out again. */
    for (uint32_t i = 0; i < stripes.count; i++) {
        stripe_lock(&stripes.all[i]);
        stripes.all[i].last_serial = le64toh(summary->last_serial);
        stripe_unlock(&stripes.all[i]);
    }
    return true;
}

static struct item_meta read_meta(struct load *load, const struct restart_item *head) {
    uint64_t idle = MIN(le32toh(head->idle_seconds) + load->down_seconds, ITEM_IDLE_MAX);
    struct item_meta meta = {.serial = le64toh(head->serial),
                             .accessed = load->ctx->now_seconds - (uint32_t)idle,
                             .marks = head->bits & SAVED_MARKS};
    meta.flags = (uint32_t)take_field(load, head->bits & SAVED_FLAGS, sizeof(uint32_t));
    meta.expires = tick_of(load, take_field(load, head->bits & SAVED_EXPIRY, sizeof(uint64_t)));
    meta.own_cas = take_field(load, head->bits & SAVED_OWN_CAS, sizeof(uint64_t));
    return meta;
}

static bool packing_is_usable(uint32_t packing, size_t stored_length) {
    return length_is_compressible(packing_length(packing)) &&
           stored_length < packing_length(packing) &&
           dictionary_codebook(packing_dictionary(packing));
}

static bool read_item(struct load *load) {
    const struct restart_item *in_buffer = take(load, sizeof *in_buffer);
    if (!in_buffer)
        return false;
    const struct restart_item head = *in_buffer;
    struct item_meta meta = read_meta(load, &head);
    uint32_t packing = (uint32_t)take_field(load, head.bits & SAVED_PACKING, sizeof packing);
    size_t value_length = le32toh(head.value_length);
    if (head.key_length > CACHE_KEY_MAX)
        load->reader.fault = "damaged";
    if (load->reader.fault)
        return false;

    bool dead = load->flushed || has_expired(meta.expires, load->ctx->now);
    bool fits =
        cache_fits(head.key_length, packing ? packing_length(packing) : value_length, meta.flags);
    bool damaged = head.bits & SAVED_PACKING && !packing_is_usable(packing, value_length);
    if (dead || damaged || !fits) {
        ++*(dead ? &load->dead : damaged ? &load->damaged : &load->too_large);
        load->offered += !dead && damaged;
        store_batch(load);
        return reader_skip(&load->reader, head.key_length + value_length);
    }
    const char *bytes = take(load, head.key_length + value_length);
    if (!bytes)
        return false;
    load->offered++;
    struct str key = {bytes, head.key_length};
    load->batch[load->batch_count++] = (struct loaded_item){
        .key = cache_key(key),
        .spec = {.meta = meta,
                 .key = key,
                 .before = {bytes + key.len, value_length},
                 .packing = packing},
        .uses = head.uses,
        .age = head.age,
    };
    if (load->batch_count == CACHE_BATCH)
        store_batch(load);
    return true;
}

/* A dictionary that cannot be used costs only the items that need it. */
static bool read_dictionary(struct load *load) {
    const struct restart_dictionary *head = take(load, sizeof *head);
    if (!head)
        return false;
    unsigned number = head->number;
    struct str content = {.len = le32toh(head->length)};
    if (content.len > RESTART_DICTIONARY_MAX)
        load->reader.fault = "damaged";
    if (load->reader.fault || !(content.at = take(load, content.len)))
        return false;
    enum codec_status status = dictionary_restore(load->ctx, number, content);
    if (status != CODEC_OK)
        log_line("a saved compression dictionary %s, so its items are left out",
                 status == CODEC_DAMAGED ? CODEC_DAMAGE_TEXT : "does not fit in memory");
    return true;
}

/* Reads up to the first item, and returns whether it got there. */
static bool read_sections(struct load *load) {
    for (const uint8_t *section; (section = take(load, 1));) {
        switch (*section) {
        case SECTION_ITEMS:
            return true;
        case SECTION_DICTIONARY:
            if (!read_dictionary(load))
                return false;
            break;
        case SECTION_FLASH:
            if (!flash_load(load->ctx, &load->reader,
                            (struct flash_downtime){load->set_back_ms, load->flushed}))
                return false;
            break;
        default:
            load->reader.fault = "damaged";
            return false;
        }
    }
    return false;
}

static void read_file(struct load *load) {
    bool more = read_summary(load) && (load->version == 1 || read_sections(load));
    while (more && need(load, 1) && load->reader.ready.at[0] != RESTART_END)
        more = read_item(load);
    store_batch(load);
}

static void log_outcome(const struct load *load, const char *path) {
    /* Those that RAM had no room for may have gone to flash. */
    uint64_t kept = stats_level(GROUP_COUNTER_curr_items) +
                    load_relaxed(&load->ctx->stats.counters[COUNTER_extstore_objects_written]);
    uint64_t no_room = load->offered - load->damaged - kept;
    if (load->reader.fault)
        log_line("%s is %s: only the items before that point are loaded", path, load->reader.fault);
    if (load->damaged > 0)
        log_line("%s has %" PRIu64 " compressed items that cannot be expanded: they are left out",
                 path, load->damaged);
    if (load->set_back_ms >= 1000)
        log_line("the clock is %" PRIu64 " s behind the time at which %s was saved",
                 load->set_back_ms / 1000, path);
    log_line("loaded %" PRIu64 " items from %s in %" PRIu64 " ms; left out %" PRIu64
             " expired or flushed, %" PRIu64 " over -I, %" PRIu64 " for lack of room",
             kept, path, clock_ms() - load->ctx->now_ms, load->dead, load->too_large, no_room);
}

bool cache_load(struct cache_ctx *ctx, const char *path) {
    struct load load = {.ctx = ctx};
    if (!restart_file_claim(path, &load.reader.fd, &load.version))
        return false;
    if (load.reader.fd < 0)
        return true;
    /* Reading destroys the file as it goes, unless it has another hard link: that is somebody's
     * copy. */
    struct stat file;
    load.reader.discard = fstat(load.reader.fd, &file) == 0 && file.st_nlink == 0;

    /* Even under -M: what does not fit is lost either way, and should be the least valuable. */
    ctx->evicts_under_any_setting = true;
    cache_begin(ctx, NULL);
    read_file(&load);
    ctx->evicts_under_any_setting = false;

    log_outcome(&load, path);
    stats_reset();
    buf_free(&load.expanded);
    reader_free(&load.reader);
    close(load.reader.fd);
    return true;
}
