/* The integrity check: every structure, against every other. */
#include "engine/compress/dictionary.h"
#include "engine/flash/tier.h"

struct census {
    uint64_t items, bytes, compressed;
    uint64_t dictionaries; /* a bit for each that an item needs */
    uint64_t chunks[SLAB_CLASSES_MAX];
};

static const char *verify_pieces(const struct item *item, struct census *census) {
    const struct chain *chain = item_chain(item);
    uint64_t length = item->inline_length;
    for (const struct piece *piece = chain->first; piece; piece = piece->next) {
        if (piece->kind != CHUNK_PIECE || piece->owner != item)
            return "a piece does not name its owner";
        if (slabs_view(page_of(piece)).cls != piece->cls)
            return "a piece lies on a page of another class";
        census->chunks[piece->cls]++;
        length += piece->length;
    }
    if (chain->pins != 0)
        return "an item is still pinned";
    return length == chain->length ? NULL : "an item's pieces do not add up to its length";
}

static const char *verify_item(const struct stripe *stripe, const struct item *item,
                               struct census *census) {
    uint64_t hash = hash_key(item_key(item));
    struct slot slot;
    if (item->kind != CHUNK_LINKED)
        return "the table holds a chunk that is no linked item";
    if (stripe_for(hash) != stripe || assoc_find(stripe, hash, item_key(item), &slot) != item)
        return "an item cannot be found by its key";
    if (slabs_view(page_of(item)).cls != item_class(item))
        return "an item lies on a page of another class";
    if (item_serial(item) > stripe->last_serial)
        return "an item is newer than its stripe knows";
    if (item_packing(item)) {
        census->compressed++;
        census->dictionaries |= (uint64_t)1 << packing_dictionary(item_packing(item));
    }
    census->items++;
    census->bytes += item_size(item);
    census->chunks[item_class(item)]++;
    return item_chain(item) ? verify_pieces(item, census) : NULL;
}

static const char *verify_stripe(const struct stripe *stripe, struct census *census) {
    if (assoc_rows_of(stripe) > assoc_rows())
        return "a stripe has rows that the table has not";
    for (uint32_t row = 0; row < assoc_rows(); row++) {
        const struct bucket *bucket = assoc_bucket(stripe, row);
        FOR_EACH_SLOT (index, bucket_items(bucket)) {
            const char *fault = verify_item(stripe, bucket_item(bucket, index), census);
            if (fault)
                return fault;
        }
    }
    return NULL;
}

static const char *verify_compression(const struct census *census) {
    struct stat_totals totals;
    stats_sum(&totals);
    if (census->compressed != totals.counters[COUNTER_compressed_items])
        return "the count of compressed items is wrong";
    for (unsigned number = 0; number < DICTIONARIES_MAX; number++) {
        bool needed = census->dictionaries >> number & 1;
        if (needed && !(dictionary_codebook(number) && dictionary_is_held(number)))
            return "an item's dictionary is gone, or may go";
    }
    return NULL;
}

const char *cache_verify(void) {
    struct census census = {0};
    for (uint32_t i = 0; i < stripes.count; i++) {
        const char *fault = verify_stripe(&stripes.all[i], &census);
        if (fault)
            return fault;
    }
    if (census.items != stats_level(GROUP_COUNTER_curr_items) ||
        census.bytes != stats_level(GROUP_COUNTER_bytes))
        return "the counters disagree with the table";
    const char *fault = verify_compression(&census);
    if (!fault)
        fault = flash_verify();
    if (fault)
        return fault;
    uint64_t pages = pool_page_count();
    for (unsigned cls = 0; cls < slabs.class_count; cls++) {
        struct class_usage usage = slabs_usage(cls);
        if (usage.chunks - usage.free_chunks != census.chunks[cls])
            return "a chunk is neither free nor part of an item";
        pages += usage.pages;
    }
    return pages * arena.page_size == arena_resident_bytes() ? NULL : "a page has been lost";
}
