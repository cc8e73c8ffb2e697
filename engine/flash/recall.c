#include "engine/flash/recall.h"

#include "engine/evict.h"
#include "engine/flash/lookup.h"
#include "engine/flash/state.h"
#include "engine/resize.h"

/* Locks the key. Returns its index entry, if that still points to the fetched record. */
static struct flash_entry *lock_unchanged(struct entry *entry, const struct fetch *fetch) {
    entry_lock(entry);
    struct flash_entry *flashed = index_find(entry->stripe, entry->key.hash);
    return flashed && !entry->item && flash_entry_is_at(flashed, fetch->place) ? flashed : NULL;
}

/* Makes `copy` the key's item. Returns what it lacked. */
static enum shortage link_copy(struct entry *entry, const struct fetch *fetch, struct item **copy) {
    struct flash_entry *flashed = lock_unchanged(entry, fetch);
    entry->shortage = SHORT_OF_NOTHING;
    if (flashed) {
        struct item_spec spec = flash_spec(entry->ctx, flashed, &fetch->record);
        flash_stand_in(entry, flashed, &spec);
        spec.before.len = 0;
        spec.kept = *copy;
        if (entry_write(entry, &spec))
            stat_inc(&entry->ctx->stats, recache_from_extstore);
        if (entry->item == *copy)
            *copy = NULL;
    }
    stripe_unlock(entry->stripe);
    return entry->shortage;
}

bool flash_recall(struct cache_ctx *ctx, const struct cache_key *key) {
    const struct fetch *fetch = ctx->flash->fetch;
    struct entry entry = {.ctx = ctx, .key = *key, .stripe = stripe_for(key->hash)};
    struct flash_entry *flashed = lock_unchanged(&entry, fetch);
    struct item_spec spec = {0};
    if (flashed)
        spec = flash_spec(ctx, flashed, &fetch->record);
    stripe_unlock(entry.stripe);
    if (!flashed)
        return true;

    struct item *copy = evict_for_item(ctx, item_shape(&spec));
    if (!copy)
        return false;
    item_fill(copy, &spec, item_shape(&spec));
    bool room = true;
    while (room && link_copy(&entry, fetch, &copy) == SHORT_OF_SLOTS)
        room = resize_relieve(ctx, key->hash);
    if (copy)
        item_free(copy, &ctx->chunks);
    return room;
}

bool flash_wants_recall(const struct cache_ctx *ctx) {
    return ctx->flash->recall;
}
