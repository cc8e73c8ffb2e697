#include "engine/entry.h"

#include "engine/compress/dictionary.h"
#include "engine/events.h"
#include "engine/flash/index.h"
#include "engine/page_expiry.h"
#include "engine/reserve.h"
#include "engine/sizing.h"

OUT_OF_LINE static void count_compressed(struct cache_ctx *ctx, const struct item *item, bool in) {
    size_t saved = item_plain_size(item) - item_size(item);
    stat_add(&ctx->stats, compressed_items, in ? 1 : -(uint64_t)1);
    stat_add(&ctx->stats, compressed_bytes_saved, in ? saved : -saved);
    (in ? dictionary_hold : dictionary_release)(ctx, packing_dictionary(item_packing(item)));
}

/* Counts an item in or out of the cache, and returns its size. */
ALWAYS_INLINE size_t count(struct cache_ctx *ctx, const struct item *item, bool in) {
    size_t size = item_size(item);
    unsigned group = item_group(item_plain_size(item));
    group_add(&ctx->stats, group, curr_items, in ? 1 : -(uint64_t)1);
    group_add(&ctx->stats, group, bytes, in ? size : -size);
    if (unlikely(item->extras & EXTRA_PACKING))
        count_compressed(ctx, item, in);
    if (unlikely(reserve_count > 0))
        reserve_account(ctx, item, in);
    return size;
}

/* The same for a change that clients can see, of which observers are told. */
ALWAYS_INLINE size_t account(struct cache_ctx *ctx, const struct item *item, bool in) {
    size_t size = count(ctx, item, in);
    enum cache_event_kind kind = in ? EVENT_LINK : EVENT_UNLINK;
    if (events_wanted(kind))
        events_note(ctx, item, (struct cache_event){.kind = kind});
    return size;
}

static void unlink_item(struct entry *entry, enum ghost ghost) {
    CHECK(stripe_is_locked(entry->stripe));
    assoc_remove(entry->stripe, entry->key.hash, entry->slot, ghost);
    account(entry->ctx, entry->item, false);
    item_discard(entry->item, &entry->ctx->chunks);
    entry->item = NULL;
}

OUT_OF_LINE static void delete_flashed(struct entry *entry) {
    index_remove(entry->stripe, entry->flashed);
    entry->flashed = NULL;
    entry->item = NULL;
    entry_forget(entry);
}

void entry_delete(struct entry *entry) {
    if (unlikely(entry->flashed))
        delete_flashed(entry);
    else
        unlink_item(entry, NO_GHOST);
}

/* The key leaves a ghost in the table, as an evicted one does. Hits on the flashed item are counted
 * on the ghost. So the policy learns of them, and the key has its count of uses if it returns to
 * RAM. */
void entry_move_out(struct entry *entry) {
    unlink_item(entry, GHOST_EVICTED);
}

bool entry_reclaim(struct entry *entry, bool by_crawler) {
    struct stats *stats = &entry->ctx->stats;
    enum cache_lookup fate = item_fate(entry->ctx, entry->stripe, entry->item);
    if (fate == LOOKUP_FOUND)
        return false;
    unsigned group = item_group(item_plain_size(entry->item));
    group_inc(stats, group, reclaimed);
    group_add(stats, group, crawler_reclaimed, by_crawler);
    group_add(stats, group, expired_unfetched, !(entry->item->marks & MARK_FETCHED));
    unlink_item(entry, fate == LOOKUP_EXPIRED ? GHOST_EXPIRED : NO_GHOST);
    return true;
}

void entry_evict(struct entry *entry) {
    struct item_meta meta = item_meta(entry->item);
    if (entry_reclaim(entry, false))
        return;
    struct stats *stats = &entry->ctx->stats;
    unsigned group = item_group(item_plain_size(entry->item));
    uint32_t idle = seconds_since(entry->ctx, meta.accessed);
    group_inc(stats, group, evictions);
    store_relaxed(&entry->ctx->last_evictions[group],
                  (uint64_t)entry->ctx->now_seconds << 32 | idle);
    group_add(stats, group, evicted_nonzero, meta.expires != NEVER);
    group_add(stats, group, evicted_unfetched, !(meta.marks & MARK_FETCHED));
    if (events_wanted(EVENT_EVICT))
        events_note(entry->ctx, entry->item, (struct cache_event){.kind = EVENT_EVICT});
    if (unlikely(reserve_count > 0))
        reserve_count_eviction(entry->ctx, entry->item);
    policy_count(&entry->ctx->tally, TALLY_EVICTIONS, *slot_history(entry->slot));
    sizing_note_eviction(entry->ctx, entry->key.hash, entry->item);
    unlink_item(entry, GHOST_EVICTED);
}

void entry_at(struct entry *entry, struct cache_ctx *ctx, struct stripe *stripe, struct slot slot,
              uint64_t hash) {
    entry->ctx = ctx;
    entry->stripe = stripe;
    entry->slot = slot;
    entry->flashed = NULL;
    entry->item = bucket_item(slot.bucket, slot.index);
    entry->key = (struct cache_key){.name = item_key(entry->item), .hash = hash};
}

RARELY_RUN static void meet_dead_item(struct entry *entry) {
    stat_add(&entry->ctx->stats, get_expired, entry->lookup == LOOKUP_EXPIRED);
    stat_add(&entry->ctx->stats, get_flushed, entry->lookup == LOOKUP_FLUSHED);
    entry_reclaim(entry, false);
}

static struct item *find_item(struct entry *entry) {
    const struct cache_key *key = &entry->key;
    struct item *hinted = key->hint ? slot_item(slot_of_hint(key->hint)) : NULL;
    if (!hinted || unlikely(!str_eq(item_key(hinted), key->name)))
        return assoc_find(entry->stripe, key->hash, key->name, &entry->slot);
    entry->slot = slot_of_hint(key->hint);
    return hinted;
}

void entry_lock(struct entry *entry) {
    stripe_lock(entry->stripe);
    entry->flashed = NULL;
    entry->item = find_item(entry);
    entry->lookup = entry->item ? item_fate(entry->ctx, entry->stripe, entry->item) : LOOKUP_ABSENT;
    if (entry->item && unlikely(entry->lookup != LOOKUP_FOUND))
        meet_dead_item(entry);
}

RARELY_RUN void entry_announce_lookup(struct entry *entry) {
    if (events_wanted(EVENT_LOOKUP) && !entry->announced)
        events_note(entry->ctx, entry->item,
                    (struct cache_event){
                        .kind = EVENT_LOOKUP, .key = entry->key.name, .lookup = entry->lookup});
    entry->announced = true;
}

void entry_note_demand(struct entry *entry) {
    struct policy_tally *tally = &entry->ctx->tally;
    if (entry->item && likely(!entry->flashed)) {
        policy_hit(tally, slot_history(entry->slot), item_size(entry->item));
        return;
    }
    struct slot slot = assoc_find_ghost(entry->stripe, entry->key.hash);
    if (slot.bucket && bucket_ghost(slot.bucket, slot.index) == GHOST_EVICTED)
        policy_hit_ghost(tally, slot_history(slot));
}

void entry_count_miss(struct entry *entry) {
    struct stats *stats = &entry->ctx->stats;
    struct slot slot = assoc_find_ghost(entry->stripe, entry->key.hash);
    enum ghost ghost = slot.bucket ? bucket_ghost(slot.bucket, slot.index) : NO_GHOST;
    struct lasting_ghost *lasting = sizing_find_ghost(entry->key.hash);
    stat_inc(stats, get_misses);
    if (entry->lookup == LOOKUP_EXPIRED || ghost == GHOST_EXPIRED)
        stat_inc(stats, get_misses_expired);
    else if (ghost == GHOST_EVICTED || lasting)
        stat_inc(stats, get_misses_evicted);
    /* New keys soon overwrite the table's ghosts, so many misses on evicted keys go unrecognised.
     * Lasting ghosts (engine/sizing.h) are a sample of the evicted keys, and a miss on one is
     * counted for all the misses that it stands for. */
    uint64_t like_it = lasting ? sizing_hit_ghost(entry->ctx, lasting) : 0;
    stat_add(stats, get_misses_evicted_estimate, ghost == GHOST_EVICTED ? 1 : like_it);
}

void entry_forget(struct entry *entry) {
    struct slot slot = assoc_find_ghost(entry->stripe, entry->key.hash);
    if (slot.bucket)
        assoc_remove_ghost(slot);
    sizing_forget_key(entry->key.hash);
}

/* Serials work like a Lamport clock, with no counter that all threads share. They are unique
 * because no two threads have the same remainder modulo serial_step. They rise for any one key
 * because a thread first skips past the last serial of the key's stripe. */
uint64_t entry_new_serial(struct entry *entry) {
    struct cache_ctx *ctx = entry->ctx;
    uint64_t last = entry->stripe->last_serial;
    if (ctx->next_serial <= last)
        ctx->next_serial += roundup(last + 1 - ctx->next_serial, ctx->serial_step);
    uint64_t serial = ctx->next_serial;
    ctx->next_serial += ctx->serial_step;
    return serial;
}

static void apply_meta(struct entry *entry, struct item *item, const struct item_meta *meta) {
    item_set_meta(item, meta);
    entry->stripe->last_serial = MAX(entry->stripe->last_serial, meta->serial);
    page_expiry_note(item, meta->expires);
}

static void *take_free_chunk(void *ctx, unsigned cls) {
    return slabs_alloc(&((struct cache_ctx *)ctx)->chunks, cls);
}

uint64_t entry_source(const struct entry *entry, const struct item_spec *spec) {
    return spec->kept && spec->kept == entry->item ? item_serial(entry->item) : 0;
}

/* Returns an unlinked item with the spec's value, or NULL with what it lacks in `shortage`. The
 * stripe is locked, so a large value is neither allocated nor copied here. */
static struct item *build_item(struct entry *entry, const struct item_spec *spec,
                               struct item_shape shape, enum shortage *shortage) {
    if (spec->kept && spec->kept != entry->item && item_has_shape(spec->kept, shape))
        return (struct item *)spec->kept;
    struct prepared *prepared = &entry->prepared;
    struct item *item = NULL;
    if (prepared->item && item_has_shape(prepared->item, shape))
        item = prepared->item;
    if (shape.extras & EXTRA_CHAIN) {
        *shortage = item ? SHORT_OF_COPY : SHORT_OF_CHUNKS;
        if (!item || !prepared->filled || prepared->source != entry_source(entry, spec) ||
            entry->wanted.packing != spec->packing)
            return NULL;
        prepared->item = NULL;
        return item;
    }
    if (item)
        prepared->item = NULL;
    else
        item = item_alloc(shape, &entry->ctx->chunks, take_free_chunk, entry->ctx);
    if (item)
        item_fill(item, spec, shape);
    *shortage = SHORT_OF_CHUNKS;
    return item;
}

bool entry_fall_short(struct entry *entry, enum shortage shortage) {
    entry->shortage = entry->gave_up ? SHORT_OF_NOTHING : shortage;
    return false;
}

/* Points the key's slot at `item`, and frees the old one. The key keeps its count of uses, from the
 * old item or from its ghost. */
static void install(struct entry *entry, struct item *item, size_t size, bool from_ghost) {
    struct item *old = entry->item;
    unsigned uses = old || from_ghost ? history_uses(*slot_history(entry->slot)) : 0;
    uint16_t history = history_of(size, uses, 0);
    entry->item = item;
    if (!old) {
        assoc_insert(entry->stripe, entry->key.hash, entry->slot, item, history);
        sizing_forget_key(entry->key.hash);
        entry->added = true;
        return;
    }
    *slot_history(entry->slot) = history;
    if (item != old) {
        assoc_replace(entry->slot, item);
        item_discard(old, &entry->ctx->chunks);
    }
}

/* For every write that cannot simply overwrite a small, plain item of the same shape. */
static bool write_anew(struct entry *entry, const struct item_spec *spec, struct item_shape shape) {
    struct cache_ctx *ctx = entry->ctx;
    struct item *old = entry->item;
    struct slot ghost = {0};
    if (!old) {
        ghost = assoc_find_ghost(entry->stripe, entry->key.hash);
        entry->slot = ghost.bucket ? ghost : assoc_find_room(entry->stripe, entry->key.hash);
        if (!entry->slot.bucket)
            return entry_fall_short(entry, SHORT_OF_SLOTS);
    }
    enum shortage shortage = SHORT_OF_NOTHING;
    struct item *item =
        old && item_can_become(old, shape) ? old : build_item(entry, spec, shape, &shortage);
    if (!item) {
        entry->wanted = *spec;
        entry->wanted_shape = shape;
        return entry_fall_short(entry, shortage);
    }
    size_t old_size = old ? account(ctx, old, false) : 0;
    if (item == old)
        item_fill(item, spec, shape);
    item->kind = CHUNK_LINKED;
    apply_meta(entry, item, &spec->meta);
    item_set_packing(item, spec->packing);
    size_t size = account(ctx, item, true);
    if (old)
        policy_renew(&ctx->tally, slot_history(entry->slot), MIN(size, old_size));
    policy_fill(&ctx->tally, old_size, size);
    install(entry, item, size, ghost.bucket != NULL);
    return true;
}

/* Writes a new value for a key that is on flash. The key is added to the RAM table as a new one,
 * and then leaves the flash index. */
OUT_OF_LINE static bool replace_flashed(struct entry *entry, const struct item_spec *spec) {
    struct item *stand_in = entry->item;
    CHECK(spec->kept != stand_in);
    entry->item = NULL;
    if (!write_anew(entry, spec, item_shape(spec))) {
        entry->item = stand_in;
        return false;
    }
    index_remove(entry->stripe, entry->flashed);
    entry->flashed = NULL;
    return true;
}

bool entry_write(struct entry *entry, const struct item_spec *spec) {
    CHECK(stripe_is_locked(entry->stripe));
    if (unlikely(entry->flashed))
        return replace_flashed(entry, spec);
    struct item *old = entry->item;
    struct item_shape shape = item_shape(spec);
    if (!old || old->extras & (EXTRA_CHAIN | EXTRA_PACKING) || !item_has_shape(old, shape))
        return write_anew(entry, spec, shape);
    item_fill(old, spec, shape);
    apply_meta(entry, old, &spec->meta);
    policy_renew(&entry->ctx->tally, slot_history(entry->slot), item_size(old));
    return true;
}

void entry_repack(struct entry *entry, struct item *item) {
    struct cache_ctx *ctx = entry->ctx;
    struct item *old = entry->item;
    struct item_meta meta = item_meta(old);
    CHECK(stripe_is_locked(entry->stripe));
    str_copy(item->bytes, item_key(old));
    item->kind = CHUNK_LINKED;
    apply_meta(entry, item, &meta);
    *slot_history(entry->slot) =
        history_resized(*slot_history(entry->slot), count(ctx, item, true));
    count(ctx, old, false);
    assoc_replace(entry->slot, item);
    item_discard(old, &ctx->chunks);
    entry->item = item;
}

/* Rewrites an item that lacks an optional field which `meta` needs. A write releases the old item's
 * dictionary before the new item holds it, so this holds it in between. */
RARELY_RUN static bool rewrite_with(struct entry *entry, const struct item_meta *meta) {
    uint32_t packing = item_packing(entry->item);
    struct item_spec spec = {
        .meta = *meta, .key = entry->key.name, .kept = entry->item, .packing = packing};
    if (packing)
        dictionary_hold(entry->ctx, packing_dictionary(packing));
    bool written = entry_write(entry, &spec);
    if (packing)
        dictionary_release(entry->ctx, packing_dictionary(packing));
    return written;
}

bool entry_update(struct entry *entry, const struct item_meta *meta) {
    if (!item_holds_meta(entry->item, meta))
        return rewrite_with(entry, meta);
    if (unlikely(entry->flashed))
        item_set_meta(entry->item, meta);
    else
        apply_meta(entry, entry->item, meta);
    return true;
}
