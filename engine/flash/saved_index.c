#include "engine/flash/saved_index.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/settings.h"
#include "engine/compress/dictionary.h"
#include "engine/expiry.h"
#include "engine/flash/reclaim.h"
#include "engine/flash/state.h"

/* doc/flash-format.md describes these. Numbers are little-endian. */

struct saved_head {
    uint64_t identity;     /* of the flash files */
    uint64_t tick_zero_ms; /* since 1970 */
    uint64_t entries;      /* no more than this many follow */
    uint32_t page_count;
    unsigned char secret[HASH_SECRET_BYTES];
} __attribute__((packed));

struct saved_page {
    uint64_t sequence; /* 0 if it is free */
    uint64_t salt;
    uint64_t dictionaries;
} __attribute__((packed));

enum saved_mark { ENTRY_FETCHED = 1, ENTRY_TOKEN_SENT = 2, ENTRY_WANTED = 4 };

struct saved_entry {
    uint64_t address; /* 0 ends the list */
    uint64_t hash;
    uint32_t size;
    uint32_t expires;
    uint8_t marks;
} __attribute__((packed));

/* Saving */

struct saving {
    struct block_writer *writer;
    uint64_t count;
};

static bool save_entry(void *context, const struct stripe *stripe, struct flash_entry *entry) {
    struct saving *saving = context;
    struct saved_entry saved = {
        .address = htole64(flash_entry_address(entry)),
        .hash = htole64(flash_entry_hash(stripe, entry)),
        .size = htole32((uint32_t)flash_entry_size(entry)),
        .expires = htole32(entry->expires),
        .marks = (entry->fetched ? ENTRY_FETCHED : 0) | (entry->token_sent ? ENTRY_TOKEN_SENT : 0) |
                 (entry->wanted ? ENTRY_WANTED : 0),
    };
    WRITER_PUT(saving->writer, saved);
    saving->count++;
    return true;
}

void flash_save(struct cache_ctx *ctx, struct block_writer *writer) {
    /* If the disk fails or hangs, the index is still good to save: a record that did not reach the
     * disk will fail its checksum, and be a miss. */
    appender_flush(FLUSH_AND_SYNC);

    struct saved_head head = {.identity = htole64(device.identity),
                              .tick_zero_ms = htole64((uint64_t)expiry_to_wall_ms(0)),
                              .entries = htole64(pages_live_items()),
                              .page_count = htole32(device.page_count)};
    memcpy(head.secret, hash_secret, sizeof head.secret);
    WRITER_PUT(writer, head);
    for (uint32_t number = 0; number < device.page_count; number++) {
        const struct flash_page *page = &flash_pages[number];
        struct saved_page saved = {htole64(page->sequence), htole64(page->salt),
                                   htole64(page->dictionaries)};
        WRITER_PUT(writer, saved);
    }
    struct saving saving = {writer, 0};
    for (struct stripe *stripe = stripes.all; stripe < stripes.all + stripes.count; stripe++) {
        stripe_lock(stripe);
        index_sweep(stripe, ctx->now, save_entry, &saving);
        stripe_unlock(stripe);
    }
    struct saved_entry end = {0};
    WRITER_PUT(writer, end);
    log_line("noted the places of %" PRIu64 " items on flash", saving.count);
}

/* Loading */

struct loading {
    struct cache_ctx *ctx;
    struct block_reader *reader;
    bool usable;
    int64_t clock_shift_ms; /* what to add to a saved time to get it on this process's clock */
    uint64_t offered, room;
    uint64_t loaded, left_out;
};

static bool take(struct block_reader *reader, void *out, size_t size) {
    if (!reader_need(reader, size))
        return false;
    memcpy(out, reader->ready.at, size);
    reader->ready = str_skip(reader->ready, size);
    return true;
}

/* Has the page hold the dictionaries whose bits are set. False if one of them was not loaded: its
 * number may later go to another dictionary, so the page must not be used. */
static bool hold_dictionaries(struct cache_ctx *ctx, struct flash_page *page, uint64_t needed) {
    for (uint64_t rest = needed; rest != 0; rest &= rest - 1) {
        if (!dictionary_codebook((unsigned)__builtin_ctzll(rest)))
            return false;
    }
    for (uint64_t rest = needed; rest != 0; rest &= rest - 1)
        dictionary_hold(ctx, (unsigned)__builtin_ctzll(rest));
    page->dictionaries = needed;
    return true;
}

static bool load_pages(struct loading *loading, uint32_t count) {
    for (uint32_t number = 0; number < count; number++) {
        struct saved_page saved;
        if (!take(loading->reader, &saved, sizeof saved))
            return false;
        if (loading->usable && saved.sequence != 0 &&
            hold_dictionaries(loading->ctx, &flash_pages[number], le64toh(saved.dictionaries)))
            page_restore(&flash_pages[number], le64toh(saved.salt), le64toh(saved.sequence));
    }
    return true;
}

static uint64_t expiry_now(const struct loading *loading, uint32_t expires) {
    if (expires == NEVER || expires == FLASH_EXPIRY_DISTANT)
        return expires;
    int64_t tick = howmany((int64_t)expires * TICK_MS + loading->clock_shift_ms, TICK_MS);
    return (uint64_t)CLAMP(tick, 1, FLASH_EXPIRY_DISTANT - 1);
}

/* Returns whether the index has one more entry. */
static bool load_entry(const struct loading *loading, const struct saved_entry *saved) {
    uint64_t address = le64toh(saved->address), hash = le64toh(saved->hash);
    size_t size = le32toh(saved->size), size_max = (size_t)settings.item_size_max;
    if (!loading->usable || address >= device.page_count * device.page_size ||
        page_at(address)->state != PAGE_FULL || size > size_max + size_max / 32 + KB)
        return false;
    struct flash_entry entry = {
        .size_code = flash_size_code(size),
        .fetched = (saved->marks & ENTRY_FETCHED) != 0,
        .token_sent = (saved->marks & ENTRY_TOKEN_SENT) != 0,
        .wanted = (saved->marks & ENTRY_WANTED) != 0,
        .unit = address >> device.unit_shift,
        .expires = expiry_now(loading, le32toh(saved->expires)),
    };
    /* If only `room` of the `offered` entries fit, that share is kept all through the list. */
    uint64_t seen = loading->loaded + loading->left_out;
    if (flash_entry_has_expired(&entry, loading->ctx->now) ||
        (double)loading->loaded * (double)loading->offered > (double)seen * (double)loading->room)
        return false;
    struct stripe *stripe = stripe_for(hash);
    stripe_lock(stripe);
    bool added = index_insert(stripe, hash, entry) == 0;
    stripe_unlock(stripe);
    return added;
}

static bool load_entries(struct loading *loading) {
    for (struct saved_entry saved; take(loading->reader, &saved, sizeof saved);) {
        if (saved.address == 0)
            return true;
        ++*(load_entry(loading, &saved) ? &loading->loaded : &loading->left_out);
    }
    return false;
}

bool flash_load(struct cache_ctx *ctx, struct block_reader *reader,
                struct flash_downtime downtime) {
    struct saved_head head;
    if (!take(reader, &head, sizeof head))
        return false;
    bool same_files = ctx->flash && le64toh(head.identity) == device.previous_identity &&
                      le32toh(head.page_count) == device.page_count;
    struct loading loading = {
        .ctx = ctx,
        .reader = reader,
        .offered = le64toh(head.entries),
        .usable = same_files && !downtime.flushed,
        .clock_shift_ms =
            (int64_t)(le64toh(head.tick_zero_ms) - downtime.set_back_ms) - expiry_to_wall_ms(0),
    };
    if (loading.usable) {
        reclaim_stop(); /* it would free the pages before their items have arrived */
        memcpy(hash_secret, head.secret, sizeof head.secret);
        loading.room = index_presize(loading.offered);
    }
    bool whole = load_pages(&loading, le32toh(head.page_count)) && load_entries(&loading);
    if (loading.usable)
        CHECK(reclaim_start());
    if (same_files)
        log_line("found %" PRIu64 " items on flash; left out %" PRIu64
                 " expired, flushed, over -I or for lack of room",
                 loading.loaded, loading.left_out);
    else
        log_line("left out %" PRIu64 " items on flash, as %s", loading.left_out,
                 ctx->flash ? "the flash files or their page size have changed"
                            : "there is no ext_path");
    return whole;
}
