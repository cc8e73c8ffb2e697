#include "engine/unlocked_get.h"

#include "engine/compress/requests.h"
#include "engine/events.h"
#include "engine/sizing.h"

_Static_assert(CACHE_GLIMPSE_MAX >= SLAB_ITEM_CHUNK_MAX - sizeof(struct item),
               "any item without a chain can be glimpsed");

/* An item with any other optional field is read under the lock. */
#define USUAL_EXTRAS (EXTRA_FLAGS | EXTRA_SERIAL_HIGH)

/* Observers are told under the lock, and a get that has had to wait goes on where it stopped. */
static bool may_go_unlocked(const struct cache_ctx *ctx) {
    return !events_wanted(EVENT_LOOKUP | EVENT_GET) && likely(ctx->client->wait.since_ms == 0);
}

/* A flush takes effect in a stripe when that is next locked in the ordinary way. */
static bool flush_is_due(const struct stripe *stripe) {
    return unlikely(stripes.flush_epoch != stripe->flush_epoch);
}

static void unlock_after_recording(struct cache_ctx *ctx, struct stripe *stripe) {
    stripe_unlock(stripe);
    if (policy_keep_up(&ctx->tally))
        sizing_survey();
}

/* Hits */

static bool read_item(const struct cache_ctx *ctx, const struct cache_key *key,
                      struct cache_hit *hit, struct cache_glimpse *glimpse) {
    const struct stripe *stripe = stripe_for(key->hash);
    struct slot slot = slot_of_hint(key->hint);
    glimpse->version = lock_version(&stripe->lock);
    const struct item *item = glimpse->item =
        assoc_match_unlocked(stripe, glimpse->version, slot, key->name);
    if (unlikely(!item) || flush_is_due(stripe))
        return false;
    struct extras extras = item_extras(item);
    if (unlikely(extras.present & ~USUAL_EXTRAS))
        return false;
    extras.present &= USUAL_EXTRAS; /* No change, but the compiler then drops the rarer fields. */
    struct item_meta meta = item_meta_with(item, extras);
    struct str value = {extras.start + extras_size(extras.present), item->inline_length};
    size_t size = (size_t)(value.at - (const char *)item) + value.len;
    glimpse->history = *slot_history(slot);
    hit->item = describe(ctx, key->name, &meta, (uint32_t)value.len, size);
    hit->value = (struct cache_value){.segment = value};
    hit->earlier_expires = meta.expires;
    hit->won = false;
    /* The version is checked here too, so that the caller never copies a torn length. */
    return meta_fate(ctx, stripe, &meta) == LOOKUP_FOUND && likely(!(meta.marks & MARK_STALE)) &&
           likely(lock_is_at(&stripe->lock, glimpse->version));
}

bool cache_glimpse(struct cache_ctx *ctx, const struct cache_key *key, struct cache_hit *hit,
                   struct cache_glimpse *glimpse) {
    if (unlikely(!key->hint) || !may_go_unlocked(ctx))
        return false;
    UNLOCKED_READS_BEGIN();
    if (likely(read_item(ctx, key, hit, glimpse)))
        return true;
    UNLOCKED_READS_END();
    return false;
}

/* Takes the lock if the stripe is still as it was seen, and otherwise returns false. */
static bool record_hit(struct cache_ctx *ctx, const struct cache_key *key,
                       const struct cache_item *item, const struct cache_glimpse *glimpse) {
    struct stripe *stripe = stripe_for(key->hash);
    if (unlikely(!lock_take_at(&stripe->lock, glimpse->version)))
        return false;
    compress_note_read(ctx, glimpse->item, glimpse->history, item->length);
    policy_hit(&ctx->tally, slot_history(slot_of_hint(key->hint)), item->size);
    item_note_access(ctx, glimpse->item, MARK_FETCHED);
    unlock_after_recording(ctx, stripe);
    return true;
}

bool cache_confirm(struct cache_ctx *ctx, const struct cache_key *key, const struct cache_hit *hit,
                   const struct cache_glimpse *glimpse) {
    const struct cache_item *item = &hit->item;
    UNLOCKED_READS_END();
    if (history_is_current(glimpse->history) && item->fetched && item->idle == 0) {
        if (unlikely(!lock_is_at(&stripe_for(key->hash)->lock, glimpse->version)))
            return false;
        policy_count_current_hit(&ctx->tally, glimpse->history);
    } else if (!record_hit(ctx, key, item, glimpse)) {
        return false;
    }
    group_inc(&ctx->stats, item->group, get_hits);
    if (events_sample_is_due(ctx))
        events_send_sample(ctx, key->name, item->length);
    return true;
}

/* Misses */

/* Takes the lock if the stripe is still as it was seen, and otherwise returns false. A key that is
 * not in RAM may be on flash, which only an operation under the lock can reach. */
static bool record_miss(struct cache_ctx *ctx, const struct cache_key *key, uint32_t version) {
    struct stripe *stripe = stripe_for(key->hash);
    if (unlikely(ctx->flash) || !lock_take_at(&stripe->lock, version))
        return false;
    struct entry entry;
    entry_absent(&entry, ctx, stripe, key);
    entry_note_demand(&entry);
    entry_count_miss(&entry);
    unlock_after_recording(ctx, stripe);
    if (events_sample_is_due(ctx))
        events_send_sample(ctx, key->name, 0);
    return true;
}

/* Returns true if the key is absent and its miss has been recorded. Sets the hint if it is present.
 */
static bool search_finds_miss(struct cache_ctx *ctx, struct cache_key *key) {
    const struct stripe *stripe = stripe_for(key->hash);
    uint32_t version = lock_version(&stripe->lock);
    UNLOCKED_READS_BEGIN();
    struct slot slot = assoc_find_unlocked(stripe, version, key->hash, key->name);
    UNLOCKED_READS_END();
    key->hint = slot.bucket ? slot_as_hint(slot) : NULL;
    return !slot.bucket && record_miss(ctx, key, version);
}

bool unlocked_get(struct cache_ctx *ctx, const struct get_req *req, struct cache_hit *hit,
                  enum cache_status *status) {
    if ((req->touch | req->create | req->recache | req->peek | req->uncounted) ||
        !may_go_unlocked(ctx))
        return false;
    struct cache_key key = *req->key;
    *status = CACHE_NOT_FOUND;
    if (!key.hint && search_finds_miss(ctx, &key))
        return true;
    struct cache_glimpse glimpse;
    if (!cache_glimpse(ctx, &key, hit, &glimpse))
        return false;
    if (req->with_value)
        str_copy(ctx->value_buffer, hit->value.segment);
    if (!cache_confirm(ctx, &key, hit, &glimpse))
        return false;
    hit->value.segment.at = ctx->value_buffer;
    *status = CACHE_OK;
    return true;
}
