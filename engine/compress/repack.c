#include "engine/compress/repack.h"

struct item_version repack_version(const struct entry *entry) {
    const struct item *item = entry->item;
    return (struct item_version){
        .item = item,
        .hash = entry->key.hash,
        .serial = item_serial(item),
        .shape = {item_value_length(item), item->key_length, item->extras},
        .history = *slot_history(entry->slot),
    };
}

/* The serial changes with every new value, except when a delete empties the value. Comparing the
 * shape catches that case. */
bool repack_lock(struct cache_ctx *ctx, const struct item_version *version, struct entry *entry) {
    struct stripe *stripe = stripe_for(version->hash);
    struct slot slot;
    stripe_lock(stripe);
    if (!assoc_find_item(stripe, version->hash, version->item, &slot) ||
        item_serial(version->item) != version->serial ||
        !item_has_shape(version->item, version->shape)) {
        stripe_unlock(stripe);
        return false;
    }
    entry_at(entry, ctx, stripe, slot, version->hash);
    return true;
}

enum repack_status repack(struct cache_ctx *ctx, const struct item_version *version,
                          struct packed_value value, chunk_source *source) {
    struct item_shape shape = item_shape_repacked(version->shape, value.packing, value.bytes.len);
    struct item *item = item_alloc(shape, &ctx->chunks, source, ctx);
    if (!item)
        return REPACK_NO_MEMORY;
    item_fill(item, &(struct item_spec){.before = value.bytes}, shape);
    item_set_packing(item, value.packing);

    struct entry entry;
    if (!repack_lock(ctx, version, &entry)) {
        item_free(item, &ctx->chunks);
        return REPACK_CHANGED;
    }
    entry_repack(&entry, item);
    stripe_unlock(entry.stripe);
    return REPACK_DONE;
}
