/* Saving the cache. It goes page by page, deleting what it has written and giving the pages back to
 * the system, so that a file on tmpfs grows into the memory that the cache gives up. */
#include <inttypes.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/compress/dictionary.h"
#include "engine/crawler.h"
#include "engine/flash/reclaim.h"
#include "engine/flash/saved_index.h"
#include "engine/flush.h"
#include "engine/restart_file.h"
#include "engine/restart_format.h"
#include "engine/restart_stream.h"
#include "engine/scan.h"

_Static_assert((int)SAVED_FETCHED == MARK_FETCHED && (int)SAVED_STALE == MARK_STALE &&
                   (int)SAVED_TOKEN_SENT == MARK_TOKEN_SENT &&
                   (int)SAVED_BINARY_KEY == MARK_BINARY_KEY,
               "saving and loading copy the marks as they are");

_Static_assert(PACKING_LENGTH_BITS == 18 && PACKING_DICTIONARY_BITS == 6,
               "saving and loading copy a packing as it is");

struct save {
    struct scan scan; /* first, so that its callback can find the rest */
    struct block_writer writer;
    int64_t tick_zero; /* on the wall clock, read once so that a step cannot skew the file */
    uint64_t count;
};

static uint64_t wall_time(const struct save *save, uint64_t tick) {
    return tick == NEVER ? 0 : (uint64_t)save->tick_zero + tick * TICK_MS;
}

static void put_byte(struct save *save, uint8_t byte) {
    WRITER_PUT(&save->writer, byte);
}

static void put_summary(struct save *save) {
    uint64_t last_serial = 0;
    for (uint32_t i = 0; i < stripes.count; i++)
        last_serial = MAX(last_serial, stripes.all[i].last_serial);
    struct restart_summary summary = {
        .saved_at = htole64((uint64_t)save->tick_zero + save->scan.ctx->now_ms),
        .flush_at = htole64(wall_time(save, flush_pending())),
        .last_serial = htole64(last_serial),
    };
    WRITER_PUT(&save->writer, summary);
}

/* Dead items are freed first, so that the file gets no dictionary that only they needed. */
static void put_dictionaries(struct save *save) {
    while (crawler_step(save->scan.ctx, CRAWL_AT_ANY_COST))
        continue;
    for (unsigned number = 0; number < DICTIONARIES_MAX; number++) {
        if (!dictionary_is_held(number))
            continue;
        struct str content = buf_str(&dictionary_codebook(number)->content);
        struct restart_dictionary head = {(uint8_t)number, htole32((uint32_t)content.len)};
        put_byte(save, SECTION_DICTIONARY);
        WRITER_PUT(&save->writer, head);
        writer_put(&save->writer, content);
    }
}

static void put_item(struct save *save, const struct item *item, uint16_t history) {
    struct item_meta meta = item_meta(item);
    uint32_t flags = htole32(meta.flags);
    uint64_t expiry = htole64(wall_time(save, meta.expires));
    uint64_t own_cas = htole64(meta.own_cas);
    uint32_t packing = htole32(item_packing(item));
    struct restart_item head = {
        .key_length = item->key_length,
        .bits = (uint8_t)(meta.marks | (flags ? SAVED_FLAGS : 0) | (expiry ? SAVED_EXPIRY : 0) |
                          (own_cas ? SAVED_OWN_CAS : 0) | (packing ? SAVED_PACKING : 0)),
        .uses = (uint8_t)history_uses(history),
        .age = (uint8_t)MIN(history_age(history, policy.generation), UINT8_MAX),
        .value_length = htole32(item_value_length(item)),
        .idle_seconds = htole32(seconds_since(save->scan.ctx, meta.accessed)),
        .serial = htole64(meta.serial),
    };
    WRITER_PUT(&save->writer, head);
    if (flags)
        WRITER_PUT(&save->writer, flags);
    if (expiry)
        WRITER_PUT(&save->writer, expiry);
    if (own_cas)
        WRITER_PUT(&save->writer, own_cas);
    if (packing)
        WRITER_PUT(&save->writer, packing);
    writer_put(&save->writer, item_key(item));
    for (struct value_cursor value = item_value(item); value.segment.at; item_next(&value))
        writer_put(&save->writer, value.segment);
    save->count++;
}

static void move_to_file(struct scan *scan, struct entry *entry, const void *chunk) {
    (void)chunk;
    if (item_fate(scan->ctx, entry->stripe, entry->item) == LOOKUP_FOUND)
        put_item((struct save *)scan, entry->item, *slot_history(entry->slot));
    entry_delete(entry);
}

/* A piece of a large value counts as its item, which is saved whole. So the page is left empty. */
static void save_page(struct save *save, struct page_view page) {
    scan_chunks(&save->scan, &page, 0, page.chunk_count);
    while (pool_release_page())
        continue;
}

bool cache_save(struct cache_ctx *ctx, const char *path) {
    uint64_t started = cache_begin(ctx, NULL);
    struct save save = {.scan = {.ctx = ctx, .confirmed = move_to_file},
                        .writer = {.fd = restart_file_begin(path)},
                        .tick_zero = expiry_to_wall_ms(0)};
    if (save.writer.fd < 0)
        return false;
    /* The flash index can be saved only while reclaim leaves it alone. */
    bool with_flash = ctx->flash && reclaim_stop();
    put_summary(&save);
    put_dictionaries(&save);
    if (with_flash) {
        put_byte(&save, SECTION_FLASH);
        flash_save(ctx, &save.writer);
    }
    put_byte(&save, SECTION_ITEMS);
    slabs_recall_all();
    for (uint32_t page = 0; page < arena_page_count() && !save.writer.error; page++)
        save_page(&save, slabs_view(page));
    put_byte(&save, RESTART_END);
    if (!restart_file_commit(path, writer_finish(&save.writer)))
        return false;
    log_line("saved %" PRIu64 " items to %s in %" PRIu64 " ms", save.count, path,
             clock_ms() - started);
    return true;
}
