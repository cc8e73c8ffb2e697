#include "engine/unlocked_get.h"

#include "engine/compress/requests.h"
#include "engine/events.h"
#include "engine/sizing.h"

/* Where a key was, at one version of its stripe. */
struct sighting {
    struct stripe *stripe;
    uint32_t version;
    struct slot slot;
    struct item *item;
    uint16_t history;
};

static bool is_plain_get(const struct cache_ctx *ctx, const struct get_req *req) {
    return !(req->touch | req->create | req->recache | req->peek | req->uncounted) &&
           !events_wanted(EVENT_LOOKUP | EVENT_GET) && ctx->client->wait.since_ms == 0;
}

/* Returns the item's value, or NULL if the item needs the lock: it is large, compressed or dead. */
ALWAYS_INLINE const char *describe(const struct cache_ctx *ctx, const struct sighting *seen,
                                   struct cache_item *out) {
    const struct item *item = seen->item;
    if (item->extras & (EXTRA_CHAIN | EXTRA_PACKING) ||
        item_fate(ctx, seen->stripe, item) != LOOKUP_FOUND)
        return NULL;
    const char *value = item_value(item).segment.at;
    describe_item(ctx, item, out);
    return value;
}

static bool copy_hit(struct cache_ctx *ctx, const struct get_req *req, struct sighting *seen,
                     struct cache_hit *hit) {
    seen->history = *slot_history(seen->slot);
    /* The two branches are the same on purpose. Most items have no optional field, and the compiler
     * makes much shorter code for the branch in which it knows that. */
    // NOLINTBEGIN(bugprone-branch-clone,misc-redundant-expression)
    const char *value = likely(seen->item->extras == 0) ? describe(ctx, seen, &hit->item)
                                                        : describe(ctx, seen, &hit->item);
    // NOLINTEND(bugprone-branch-clone,misc-redundant-expression)
    if (unlikely(!value || hit->item.stale || !lock_is_at(&seen->stripe->lock, seen->version)))
        return false;
    if (req->with_value)
        str_copy(ctx->value_buffer, (struct str){value, hit->item.length});
    return true;
}

static void unlock_after_recording(struct cache_ctx *ctx, struct stripe *stripe) {
    stripe_unlock(stripe);
    if (policy_keep_up(&ctx->tally))
        sizing_survey();
}

/* The next two take the lock if the stripe is still as it was seen, and otherwise return false. */

static bool record_hit(struct cache_ctx *ctx, const struct get_req *req,
                       const struct sighting *seen) {
    if (!lock_take_at(&seen->stripe->lock, seen->version))
        return false;
    struct entry entry;
    entry_at(&entry, ctx, seen->stripe, seen->slot, req->key->hash);
    compress_note_read(&entry);
    entry_note_demand(&entry);
    entry_note_access(&entry, MARK_FETCHED);
    unlock_after_recording(ctx, seen->stripe);
    return true;
}

/* A key that is not in RAM may be on flash, which only an operation under the lock can reach. */
static bool record_miss(struct cache_ctx *ctx, const struct get_req *req,
                        const struct sighting *seen) {
    if (unlikely(ctx->flash) || !lock_take_at(&seen->stripe->lock, seen->version))
        return false;
    struct entry entry;
    entry_absent(&entry, ctx, seen->stripe, req->key);
    entry_note_demand(&entry);
    entry_count_miss(&entry);
    unlock_after_recording(ctx, seen->stripe);
    return true;
}

static bool finish_hit(struct cache_ctx *ctx, const struct get_req *req,
                       const struct sighting *seen, struct cache_hit *hit) {
    if (history_is_current(seen->history) && hit->item.fetched && hit->item.idle == 0) {
        if (!lock_is_at(&seen->stripe->lock, seen->version))
            return false;
        policy_count_hit(&ctx->tally, seen->history);
    } else if (!record_hit(ctx, req, seen)) {
        return false;
    }
    hit->item.key = req->key->name;
    hit->value = (struct cache_value){.segment = {ctx->value_buffer, hit->item.length}};
    hit->earlier_expires = hit->item.expires;
    hit->won = false;
    group_inc(&ctx->stats, hit->item.group, get_hits);
    return true;
}

bool unlocked_get(struct cache_ctx *ctx, const struct get_req *req, struct cache_hit *hit,
                  enum cache_status *status) {
    if (!is_plain_get(ctx, req))
        return false;
    const struct cache_key *key = req->key;
    struct sighting seen = {.stripe = stripe_for(key->hash)};
    seen.version = lock_version(&seen.stripe->lock);
    UNLOCKED_READS_BEGIN();
    /* A flush takes effect in a stripe when that is next locked in the ordinary way. */
    bool flush_is_due = stripes.flush_epoch != seen.stripe->flush_epoch;
    seen.slot = assoc_find_unlocked(seen.stripe, seen.version, key->hash, key->name, &seen.item);
    bool found = seen.slot.bucket != NULL;
    bool usable = !flush_is_due && (!found || copy_hit(ctx, req, &seen, hit));
    UNLOCKED_READS_END();
    if (!usable || !(found ? finish_hit(ctx, req, &seen, hit) : record_miss(ctx, req, &seen)))
        return false;
    *status = found ? CACHE_OK : CACHE_NOT_FOUND;
    if (events_sample_is_due(ctx))
        events_send_sample(ctx, key->name, found ? hit->item.length : 0);
    return true;
}
