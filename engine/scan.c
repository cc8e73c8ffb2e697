#include "engine/scan.h"

#include "engine/events.h"

/* Hashes what seems to be the item's key, and prefetches its bucket. */
UNLOCKED_HINT static uint64_t glimpse_hash(const struct item *item) {
#if defined(__SANITIZE_THREAD__)
    /* The sanitizer would report the reads inside hash_key(). */
    char copy[UINT8_MAX];
    size_t length = item->key_length;
    for (size_t i = 0; i < length; i++)
        copy[i] = ((const volatile char *)item->bytes)[i];
    uint64_t hash = hash_key((struct str){copy, length});
#else
    uint64_t hash = hash_key(item_key(item));
#endif
    prefetch_to_read(assoc_home(stripe_for(hash), hash));
    return hash;
}

void scan_suspect(struct scan *scan, const void *chunk, const struct item *item) {
    scan->suspects[scan->count++] = (struct suspect){chunk, item, glimpse_hash(item)};
    if (scan->count == SUSPECTS_MAX)
        scan_finish(scan);
}

void scan_finish(struct scan *scan) {
    for (unsigned i = 0; i < scan->count; i++) {
        const struct suspect *suspect = &scan->suspects[i];
        struct stripe *stripe = stripe_for(suspect->hash);
        struct slot slot;
        stripe_lock(stripe);
        if (assoc_find_item(stripe, suspect->hash, suspect->item, &slot)) {
            struct entry entry;
            /* The key is hashed again: the chunk may have been reused since the first look, by
             * another key whose slot the search happened to pass. */
            entry_at(&entry, scan->ctx, stripe, slot, hash_key(item_key(suspect->item)));
            scan->confirmed(scan, &entry, suspect->chunk);
        }
        stripe_unlock(stripe);
    }
    scan->count = 0;
    events_deliver(scan->ctx);
}

UNLOCKED_HINT void scan_chunks(struct scan *scan, const struct page_view *page, uint32_t from,
                               uint32_t to) {
    for (size_t i = from; i < to; i++) {
        const void *chunk = page->start + i * slabs.chunk_size[page->cls];
        const struct piece *piece = chunk;
        if (piece->kind == CHUNK_LINKED) {
            scan_suspect(scan, chunk, chunk);
        } else if (piece->kind == CHUNK_PIECE) {
            /* Read once: the chunk may be freed and filled with a client's bytes meanwhile. */
            const struct item *owner = ((const volatile struct piece *)piece)->owner;
            if (arena_holds(owner))
                scan_suspect(scan, chunk, owner);
        }
    }
    scan_finish(scan);
}
