/* The Space-Saving algorithm: a few slots count the keys that they hold, and a new key takes over
 * the lightest slot together with its weight. A key with more than 1/SLOTS of the weight can thus
 * never be pushed out, however many cold keys pass through.
 *
 * Keys are split among shards by their hash, each with its own lock. Every weight halves once a
 * period, so old traffic fades. */
#include "admin/hotkeys.h"

#include <pthread.h>

#include "base/clock.h"
#include "base/ranked.h"
#include "base/settings.h"

#define SHARDS 32
#define SLOTS 16
#define PERIOD_MS 4000

struct slot {
    uint64_t hash;
    uint64_t weight;    /* decides who stays */
    uint64_t inherited; /* the part of it that other keys earned */
    bool repeated;      /* a key that was sampled once may be as cold as any */
    uint8_t length;
};

/* The names lie apart, so that a search reads few cache lines. */
struct tally {
    struct slot slots[SLOTS];
    char names[SLOTS][CACHE_KEY_MAX];
};

static struct shard {
    _Alignas(CACHE_LINE) pthread_mutex_t lock;
    uint64_t period;
    struct tally tallies[HOT_MEASURES];
} shards[SHARDS];

static uint64_t started_ms;

static uint64_t halve(uint64_t weight, uint64_t times) {
    return times < 64 ? weight >> times : 0;
}

static void lock_and_age(struct shard *shard, uint64_t period) {
    pthread_mutex_lock(&shard->lock);
    if (period <= shard->period)
        return;
    for (struct tally *tally = shard->tallies; tally < shard->tallies + HOT_MEASURES; tally++) {
        for (struct slot *slot = tally->slots; slot < tally->slots + SLOTS; slot++) {
            slot->weight = halve(slot->weight, period - shard->period);
            slot->inherited = halve(slot->inherited, period - shard->period);
        }
    }
    shard->period = period;
}

static void add_weight(struct tally *tally, const struct cache_key *key, uint64_t weight) {
    struct slot *lightest = tally->slots;
    for (struct slot *slot = tally->slots; slot < tally->slots + SLOTS; slot++) {
        if (slot->hash == key->hash && slot->weight > 0) {
            slot->weight += weight;
            slot->repeated = true;
            return;
        }
        if (slot->weight < lightest->weight)
            lightest = slot;
    }
    *lightest = (struct slot){.hash = key->hash,
                              .weight = lightest->weight + weight,
                              .inherited = lightest->weight,
                              .length = (uint8_t)key->name.len};
    memcpy(tally->names[lightest - tally->slots], key->name.at, key->name.len);
}

static void count_sample(struct cache_ctx *ctx, const struct cache_event *event) {
    (void)ctx;
    struct cache_key key = cache_key(event->key);
    struct shard *shard = &shards[key.hash % SHARDS];
    uint64_t length = event->length;
    lock_and_age(shard, (clock_ms() - started_ms) / PERIOD_MS);
    add_weight(&shard->tallies[HOT_REQUESTS], &key, CACHE_SAMPLE_INTERVAL);
    if (length > 0)
        add_weight(&shard->tallies[HOT_BYTES], &key, length * CACHE_SAMPLE_INTERVAL);
    pthread_mutex_unlock(&shard->lock);
}

void hotkeys_start(void) {
    if (!settings.dump_enabled)
        return;
    started_ms = clock_ms();
    for (struct shard *shard = shards; shard < shards + SHARDS; shard++)
        pthread_mutex_init(&shard->lock, NULL);
    cache_observe(count_sample, EVENT_SAMPLE);
}

/* The time that the weights stand for: this period so far, half the last, a quarter of the one
 * before, and so on back to the start. */
static uint64_t window_ms(uint64_t age_ms) {
    return MAX(age_ms % PERIOD_MS + PERIOD_MS - halve(PERIOD_MS, age_ms / PERIOD_MS), 1);
}

static int compare_rates(const void *left, const void *right) {
    uint64_t a = ((const struct hot_key *)left)->per_second;
    uint64_t b = ((const struct hot_key *)right)->per_second;
    return (a < b) - (a > b);
}

size_t hotkeys_rank(enum hot_measure measure, const struct rights *rights,
                    struct hot_key keys[HOT_KEYS_LISTED]) {
    uint64_t age_ms = clock_ms() - started_ms;
    size_t count = 0;
    for (struct shard *shard = shards; shard < shards + SHARDS; shard++) {
        const struct tally *tally = &shard->tallies[measure];
        lock_and_age(shard, age_ms / PERIOD_MS);
        for (size_t i = 0; i < SLOTS; i++) {
            const struct slot *slot = &tally->slots[i];
            uint64_t per_second = (slot->weight - slot->inherited) * 1000 / window_ms(age_ms);
            struct str name = {tally->names[i], slot->length};
            if (!slot->repeated || per_second == 0 || !rights_can_read(rights, name))
                continue;
            struct hot_key key = {.per_second = per_second, .length = slot->length};
            str_copy(key.name, name);
            insert_ranked(keys, &count, HOT_KEYS_LISTED, &key, sizeof key, compare_rates);
        }
        pthread_mutex_unlock(&shard->lock);
    }
    return count;
}
