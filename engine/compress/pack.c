#include "engine/compress/pack.h"

#include "engine/compress/repack.h"

bool pack_begin(struct packer *packer, struct entry *entry) {
    struct cache_ctx *ctx = entry->ctx;
    const struct item *item = entry->item;
    if (likely(load_relaxed(&plan_length) == 0) || item_packing(item) ||
        !length_is_compressible(item_value_length(item)) ||
        item_fate(ctx, entry->stripe, item) != LOOKUP_FOUND)
        return false;
    struct kind_id kind = kind_of_item(item);
    if (plan_dictionary_for(kind) == NO_DICTIONARY)
        return false;
    struct packed_value plain = compress_copy_out(ctx, item, &packer->plain);
    if (!plain.bytes.at)
        return false;
    packer->copy = (struct copied_item){repack_version(entry), plain};
    packer->kind = kind;
    return true;
}

bool pack_begin_at(struct packer *packer, struct cache_ctx *ctx, struct slot slot) {
    struct stripe *stripe = assoc_stripe_of(slot.bucket);
    bool begun = false;
    stripe_lock(stripe);
    const struct item *item = slot_item(slot);
    if (item) {
        struct entry entry;
        entry_at(&entry, ctx, stripe, slot, hash_key(item_key(item)));
        begun = pack_begin(packer, &entry);
    }
    stripe_unlock(stripe);
    return begun;
}

static enum pack_status compress_and_repack(struct packer *packer, struct cache_ctx *ctx,
                                            chunk_source *source) {
    struct str plain = packer->copy.value.bytes;
    struct packed_value value = compress_value(ctx, packer->kind, plain, &packer->compressed);
    packer->saved = value.packing ? plain.len - value.bytes.len : 0;
    if (!value.packing)
        return PACK_INCOMPRESSIBLE;
    enum repack_status status = repack(ctx, &packer->copy.version, value, source);
    compress_release(ctx, value);
    if (status != REPACK_DONE)
        return status == REPACK_CHANGED ? PACK_CHANGED : PACK_NO_MEMORY;
    return PACK_DONE;
}

OUT_OF_LINE enum pack_status pack_finish(struct packer *packer, struct cache_ctx *ctx,
                                         chunk_source *source) {
    enum pack_status status = compress_and_repack(packer, ctx, source);
    packer->copy.version.item = NULL;
    codec_trim(&packer->plain);
    codec_trim(&packer->compressed);
    return status;
}
