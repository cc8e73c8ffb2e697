#include "engine/flash/lookup.h"

#include "engine/flash/reclaim.h"
#include "engine/flash/state.h"

/* A thread adds its hits to the shared count in steps of this many bytes. */
#define HITS_WORTH_REPORTING (256 * KB)

/* It is defined here, and not in tier.c, so that lower files need nothing from the top one. */
struct flash_tier flash_tier;

/* From an index entry and its record to an item */

struct fetch_request flash_request(const struct flash_entry *flashed, bool value) {
    return (struct fetch_request){flash_entry_place(flashed), flash_entry_size(flashed), value};
}

static uint64_t expiry_of(const struct flash_entry *flashed, const struct record *record) {
    if (flashed->expires != FLASH_EXPIRY_DISTANT || record->distant_expiry == 0)
        return flashed->expires;
    int64_t ms = (int64_t)record->distant_expiry - flash_tier.tick_zero_ms;
    return (uint64_t)MAX(howmany(ms, TICK_MS), 1);
}

struct item_spec flash_spec(const struct cache_ctx *ctx, const struct flash_entry *flashed,
                            const struct record *record) {
    int64_t idle = flash_tier.tick_zero_ms / 1000 + ctx->now_seconds - record->accessed;
    return (struct item_spec){
        .key = record->key,
        .before = record->value,
        .packing = record->packing,
        .meta = {.serial = record->serial,
                 .own_cas = record->own_cas,
                 .expires = expiry_of(flashed, record),
                 .flags = record->flags,
                 .accessed = ctx->now_seconds -
                             (flashed->heat ? 0 : (uint32_t)CLAMP(idle, 0, ITEM_IDLE_MAX)),
                 .marks = (flashed->fetched ? MARK_FETCHED : 0) | (record->stale ? MARK_STALE : 0) |
                          (flashed->token_sent ? MARK_TOKEN_SENT : 0) |
                          (record->binary_key ? MARK_BINARY_KEY : 0)},
    };
}

void flash_stand_in(struct entry *entry, struct flash_entry *flashed,
                    const struct item_spec *spec) {
    entry->flashed = flashed;
    entry->item = (struct item *)entry->ctx->flash->stand_in;
    item_init_hollow(entry->item, spec);
}

/* Reaching an item */

void flash_lose(struct cache_ctx *ctx, const struct stripe *stripe, struct flash_entry *flashed) {
    stat_inc(&ctx->stats, miss_from_extstore);
    index_remove(stripe, flashed);
}

static enum cache_status lack(struct entry *entry, enum shortage shortage) {
    entry->shortage = shortage;
    return CACHE_WAIT;
}

/* A value that is read from flash is always copied to the reply, so it needs room there. */
static bool client_has_room(struct entry *entry, size_t length) {
    struct cache_client *client = entry->ctx->client;
    client->wait.bytes = length;
    return length <= client->room;
}

static enum cache_status meet_expired(struct entry *entry, struct flash_entry *flashed) {
    stat_inc(&entry->ctx->stats, get_expired);
    entry->lookup = LOOKUP_EXPIRED;
    index_remove(entry->stripe, flashed);
    return CACHE_OK;
}

static enum cache_status reach_record(struct entry *entry, struct flash_entry *flashed,
                                      enum flash_need need) {
    struct cache_ctx *ctx = entry->ctx;
    struct fetch_set *reads = &ctx->client->flash.reads;
    struct fetch_request request = flash_request(flashed, need >= NEED_VALUE);
    if (need == NEED_VALUE && !client_has_room(entry, request.size))
        return lack(entry, SHORT_OF_BUFFER);
    struct fetch *fetch = fetcher_ask(&ctx->flash->fetcher, reads, request);
    if (fetch && !fetch_has_ended(fetch))
        return lack(entry, SHORT_OF_RECORD);
    ctx->flash->fetch = fetch;
    if (!fetch || fetch->state == FETCH_FAILED) {
        flash_lose(ctx, entry->stripe, flashed);
        return CACHE_OK;
    }
    if (!str_eq(fetch->record.key, entry->key.name)) /* another key with the same fingerprint */
        return CACHE_OK;
    struct item_spec spec = flash_spec(ctx, flashed, &fetch->record);
    if (has_expired(spec.meta.expires, ctx->now))
        return meet_expired(entry, flashed);
    ctx->flash->last_found.hash = entry->key.hash;
    ctx->flash->last_found.place = fetch->place;
    flash_stand_in(entry, flashed, &spec);
    entry->lookup = LOOKUP_FOUND;
    if (need == NEED_VALUE && !client_has_room(entry, item_plain_length(entry->item)))
        return lack(entry, SHORT_OF_BUFFER);
    if (need == NEED_IN_RAM)
        return entry->gave_up ? CACHE_NO_MEMORY : lack(entry, SHORT_OF_RECALL);
    return CACHE_OK;
}

/* Without its record, the stand-in has only about the right length. */
static enum cache_status reach_blindly(struct entry *entry, struct flash_entry *flashed) {
    size_t size = flash_entry_size(flashed);
    struct record guess = {
        .key = entry->key.name,
        .value.len = size - MIN(size, RECORD_FIXED_BYTES + entry->key.name.len),
    };
    struct item_spec spec = flash_spec(entry->ctx, flashed, &guess);
    flash_stand_in(entry, flashed, &spec);
    entry->lookup = LOOKUP_FOUND;
    return CACHE_OK;
}

enum cache_status flash_reach(struct entry *entry, enum flash_need need) {
    struct cache_ctx *ctx = entry->ctx;
    struct flash_entry *flashed = index_find(entry->stripe, entry->key.hash);
    enum cache_status status = CACHE_OK;
    ctx->flash->fetch = NULL;
    if (flashed && flash_entry_has_expired(flashed, ctx->now))
        status = meet_expired(entry, flashed);
    else if (flashed && need == NEED_PRESENCE && ctx->now < FLASH_EXPIRY_DISTANT)
        status = reach_blindly(entry, flashed);
    else if (flashed)
        status = reach_record(entry, flashed, need);
    if (flashed && (status == CACHE_OK || entry->shortage == SHORT_OF_RECALL) &&
        (ctx->flash->fetch || ctx->client->wait.since_ms == 0))
        entry_announce_lookup(entry);
    return status;
}

bool flash_has(const struct entry *entry) {
    return index_find(entry->stripe, entry->key.hash) != NULL;
}

bool flash_can_expire(const struct cache_ctx *ctx, int64_t exptime) {
    uint64_t latest = exptime > CACHE_RELATIVE_MAX
                          ? expiry_from_wall_ms(exptime * 1000)
                          : ctx->now + (uint64_t)CACHE_RELATIVE_MAX * TICKS_PER_SECOND;
    return latest + TICKS_PER_SECOND < FLASH_EXPIRY_DISTANT;
}

/* Using it */

struct str flash_value(const struct entry *entry) {
    return entry->ctx->flash->fetch->record.value;
}

/* An item returns to RAM if it is hit FLASH_HEAT_MAX times in the time that flash takes to serve as
 * many bytes as RAM holds; reclaim sets `heat` back to 0 that often. Such an item is in more demand
 * than the average one in RAM. */
void flash_note_hit(const struct entry *entry) {
    struct flash_thread *thread = entry->ctx->flash;
    struct flash_entry *flashed = entry->flashed;
    int64_t rate = load_relaxed(&settings.ext_recache_rate);
    bool again = flashed->wanted;
    flashed->wanted = true;
    flashed->heat += flashed->heat < FLASH_HEAT_MAX;
    thread->recall = thread->fetch->has_value && rate > 0 &&
                     (rate == 1 ? again : flashed->heat == FLASH_HEAT_MAX);

    thread->bytes_hit += flash_entry_size(flashed);
    if (thread->bytes_hit >= HITS_WORTH_REPORTING) {
        reclaim_note_hits(thread->bytes_hit);
        thread->bytes_hit = 0;
    }
}

void flash_write_back(struct entry *entry) {
    const struct item *item = entry->item;
    entry->flashed->fetched = (item->marks & MARK_FETCHED) != 0;
    entry->flashed->token_sent = (item->marks & MARK_TOKEN_SENT) != 0;
    index_set_expiry(entry->stripe, entry->flashed, item_expires(item));
}

void flash_end_operation(struct cache_ctx *ctx) {
    struct flash_thread *thread = ctx->flash;
    if (thread->fetch)
        fetcher_spend(&thread->fetcher, thread->fetch);
    thread->fetch = NULL;
    thread->recall = false;
}

void flash_suspend_operation(struct cache_ctx *ctx) {
    ctx->flash->fetch = NULL;
}

void flash_lose_last_found(struct cache_ctx *ctx) {
    uint64_t hash = ctx->flash->last_found.hash;
    struct stripe *stripe = stripe_for(hash);
    stripe_lock(stripe);
    struct flash_entry *flashed = index_find(stripe, hash);
    if (flashed && flash_entry_is_at(flashed, ctx->flash->last_found.place))
        flash_lose(ctx, stripe, flashed);
    stripe_unlock(stripe);
}
