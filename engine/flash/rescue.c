#include "engine/flash/rescue.h"

#include <errno.h>
#include <stdlib.h>

#include "engine/compress/dictionary.h"

/* Records are read together if they lie within this many bytes. */
#define WINDOW (512 * KB)

void page_hold_dictionary(struct cache_ctx *ctx, uint64_t address, uint32_t packing) {
    if (packing == 0)
        return;
    _Atomic uint64_t *held = &page_at(address)->dictionaries;
    uint64_t bit = (uint64_t)1 << packing_dictionary(packing);
    if (!(*held & bit) && !(atomic_fetch_or(held, bit) & bit))
        dictionary_hold(ctx, packing_dictionary(packing));
}

/* Points the item's entry at `copy`, or removes it if that is NULL. Returns whether the entry was
 * still there. */
static bool redirect(const struct rescue *rescue, const struct write_room *copy) {
    struct stripe *stripe = stripe_for(rescue->hash);
    stripe_lock(stripe);
    struct flash_entry *entry = index_find(stripe, rescue->hash);
    bool unchanged = entry && flash_entry_address(entry) == rescue->address;
    if (unchanged && copy) {
        index_set_address(entry, copy->place.address);
        entry->wanted &= !rescue->second_chance;
    } else if (unchanged) {
        index_remove(stripe, entry);
    }
    stripe_unlock(stripe);
    return unchanged;
}

/* Returns the bytes that it wrote. The value's checksum goes along as it is, so damage stays
 * evident. */
static size_t rescue_one(const struct rescue *rescue, struct str bytes, struct cache_ctx *ctx) {
    struct record_place place = {rescue->address, page_at(rescue->address)->salt};
    struct stats *stats = &ctx->stats;
    struct record record;
    struct write_room copy;
    bool intact =
        bytes.at && record_parse(bytes, place, &record) && record_size(&record) <= bytes.len;
    if (!intact && bytes.at)
        device_report(DEVICE_READ, rescue->address, EBADMSG);
    if (!intact ||
        appender_reserve(STREAM_RESCUED, record_size(&record), &copy) != WRITE_RESERVED) {
        stat_add(stats, extstore_compact_lost, redirect(rescue, NULL));
        return 0;
    }
    size_t size = record_size(&record);
    memcpy(copy.bytes, bytes.at, size);
    record_seal(copy.bytes, copy.place);
    page_hold_dictionary(ctx, copy.place.address, record.packing);
    if (redirect(rescue, &copy)) {
        stat_inc(stats, extstore_compact_rescues);
        stat_add(stats, extstore_compact_resc_old, rescue->second_chance);
        stat_add(stats, extstore_compact_resc_cold, !rescue->second_chance);
    }
    appender_commit(&copy);
    stat_inc(stats, extstore_objects_written);
    stat_add(stats, extstore_bytes_written, size);
    return size;
}

size_t rescue_some(const struct rescue *rescues, size_t count, struct cache_ctx *ctx,
                   uint64_t *copied) {
    uint64_t start = rescues[0].address / FLASH_BLOCK * FLASH_BLOCK;
    uint64_t page_end = (device_page_of(start) + 1) * device.page_size;
    uint64_t end = rescues[0].address + rescues[0].size;
    size_t taken = 1;
    for (; taken < count && rescues[taken].address < page_end &&
           rescues[taken].address + rescues[taken].size <= start + WINDOW;
         taken++)
        end = MAX(end, rescues[taken].address + rescues[taken].size);
    size_t length = MIN(roundup(end, FLASH_BLOCK), page_end) - start;

    char *memory = malloc(length + device.alignment);
    char *window = memory ? device_align(memory) : NULL;
    bool read = window && device_read(start, window, length) == 0;
    for (size_t i = 0; i < taken; i++) {
        struct str bytes = {0};
        if (read)
            bytes = str_skip((struct str){window, length}, rescues[i].address - start);
        *copied += rescue_one(&rescues[i], bytes, ctx);
    }
    free(memory);
    return taken;
}
