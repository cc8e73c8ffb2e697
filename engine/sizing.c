#include "engine/sizing.h"

#include <stdlib.h>

#include "base/settings.h"
#include "engine/ranking.h"

/* The sizes that are estimated, in quarters of the limit. */
static const unsigned smaller_quarters[] = {1, 2, 3};
static const unsigned larger_quarters[] = {5, 6, 8, 12};
#define SMALLER COUNT_OF(smaller_quarters)
#define LARGER COUNT_OF(larger_quarters)
_Static_assert(SMALLER + 1 + LARGER <= CACHE_SIZING_POINTS, "a report has room for all sizes");

/* With fewer gets than this, chance would decide too much of the answer. */
#define GETS_MIN 1000
/* Of a full cache's memory, items and index take about this share. The rest is lost to rounding. */
#define USABLE_SHARE 0.95
/* Of that, this share holds the highest-ranked keys. The rest holds keys that are due for eviction,
 * and that the sweep has yet to reach. */
#define WANTED_SHARE 0.9

/* Ranks are sorted into bins, a quarter of an octave wide, from the highest learned rank down. */
#define RANK_BINS 256

/* A period ends when 1/PERIODS_PER_MEMORY of the memory has been evicted. Lasting ghosts are good
 * for PERIODS_KEPT. */
#define PERIODS_PER_MEMORY 16
#define PERIODS_KEPT 128
#define PERIOD_MASK ((1U << 22) - 1)
#define WEIGHT_MAX ((1U << 18) - 1)
#define SIZE_MAX_NOTED ((1U << 24) - 1)

static struct lasting_ghost (*lasting_ghosts)[SIZING_GHOSTS_PER_STRIPE];

/* All threads share these. They are written only for a sampled eviction or hit, which is rare. */
static struct {
    _Atomic uint32_t period;
    _Atomic uint64_t period_bytes;
    /* For each period: the memory of the items evicted in it, less those that have come back. */
    _Atomic int64_t absent[PERIODS_KEPT];
    /* Sums over recent samples of the size, and of the size divided by its cost, in 256ths. */
    _Atomic uint64_t sizes, sizes_per_cost;
    _Atomic uint64_t hits_gained[LARGER];
} larger;

/* Lock order: this, then the policy's. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    struct policy_survey survey;
    uint64_t hits_at_reset, misses_at_reset;
    uint64_t hits_surveyed; /* get_hits at the last survey */
    double hits_lost[SMALLER];
} smaller;

static uint64_t megabytes_of(unsigned quarters) {
    return (uint64_t)settings.maxbytes * quarters / 4 / MB;
}

/* Smaller limits */

struct share {
    double bytes, hits;
};

/* A smaller cache turns over sooner, so its keys are young for fewer of our generations. */
static unsigned young_classes_at(unsigned quarters) {
    return POLICY_YOUNG_CLASSES - (4 - quarters);
}

/* Sorts the surveyed keys in the order in which a smaller cache would value them. The young come
 * first, by age. Any other key is still there only if its rank has been high enough at every age
 * that it has passed through. */
static void sort_into_bins(const struct policy_survey *survey, unsigned young_classes,
                           struct share bins[POLICY_YOUNG_CLASSES + RANK_BINS]) {
    for (unsigned kind = 0; kind < POLICY_KINDS; kind++) {
        /* An item that flash would take is a hit with any limit. */
        bool kept_on_flash = settings.ext_path &&
                             size_class_bound(kind / POLICY_USES) > (size_t)settings.ext_item_size;
        uint32_t lowest = RANK_LEARNED_MAX;
        for (unsigned age = 0; age < POLICY_AGES; age++) {
            unsigned bin = age;
            if (age >= young_classes) {
                lowest = MIN(lowest, survey->learned_rank[kind][age]);
                bin = POLICY_YOUNG_CLASSES +
                      MIN((RANK_LEARNED_MAX - lowest) / (RANK_OCTAVE / 4), RANK_BINS - 1);
            }
            bins[bin].bytes += survey->bytes[kind][age];
            bins[kept_on_flash ? 0 : bin].hits += survey->hits[kind][age];
        }
    }
}

/* The share of the surveyed hits that are on keys beyond the best `fraction` of the memory in use.
 */
static double share_lost(const struct policy_survey *survey, unsigned quarters, double fraction) {
    struct share bins[POLICY_YOUNG_CLASSES + RANK_BINS] = {0};
    struct share all = {0};
    sort_into_bins(survey, young_classes_at(quarters), bins);
    for (size_t i = 0; i < COUNT_OF(bins); i++)
        all = (struct share){all.bytes + bins[i].bytes, all.hits + bins[i].hits};
    double room = fraction * all.bytes;
    double kept = 0;
    for (size_t i = 0; i < COUNT_OF(bins) && room >= 0; i++) {
        kept += bins[i].hits * (bins[i].bytes <= room ? 1 : room / bins[i].bytes);
        room -= bins[i].bytes;
    }
    return all.hits > 0 ? 1 - kept / all.hits : 0;
}

/* Under the lock. The policy counts other hits than those of gets too, so only its shares are used.
 */
static void count_lost_hits(bool up_to_now) {
    uint64_t hits = stats_level(GROUP_COUNTER_get_hits);
    double in_use = (double)(stats_level(GROUP_COUNTER_bytes) + assoc_bytes(assoc_rows()));
    policy_take_survey(&smaller.survey, up_to_now);
    for (size_t i = 0; i < SMALLER && hits > smaller.hits_surveyed; i++) {
        double room = USABLE_SHARE * (double)(megabytes_of(smaller_quarters[i]) * MB);
        if (room < in_use)
            smaller.hits_lost[i] +=
                (double)(hits - smaller.hits_surveyed) *
                share_lost(&smaller.survey, smaller_quarters[i], WANTED_SHARE * room / in_use);
    }
    smaller.hits_surveyed = hits;
}

RARELY_RUN void sizing_survey(void) {
    if (pthread_mutex_trylock(&lock) == 0) {
        count_lost_hits(false);
        pthread_mutex_unlock(&lock);
    }
}

/* Larger limits */

static uint32_t periods_since(const struct lasting_ghost *ghost) {
    return (larger.period - ghost->period) & PERIOD_MASK;
}

static bool is_obsolete(const struct cache_ctx *ctx, const struct lasting_ghost *ghost) {
    return periods_since(ghost) >= PERIODS_KEPT || has_expired(ghost->expires, ctx->now);
}

static void add_absent(uint64_t bytes) {
    uint64_t period_size = (uint64_t)settings.maxbytes / PERIODS_PER_MEMORY;
    larger.absent[larger.period % PERIODS_KEPT] += (int64_t)bytes;
    /* Of several threads that see the period's end, one wins the exchange. */
    if (atomic_fetch_add(&larger.period_bytes, bytes) + bytes >= period_size &&
        atomic_exchange(&larger.period_bytes, 0) >= period_size) {
        larger.absent[(larger.period + 1) % PERIODS_KEPT] = 0;
        larger.period++;
        larger.sizes -= larger.sizes / PERIODS_KEPT;
        larger.sizes_per_cost -= larger.sizes_per_cost / PERIODS_KEPT;
    }
}

RARELY_RUN void sizing_drop_ghost(struct lasting_ghost *ghost) {
    if (periods_since(ghost) < PERIODS_KEPT)
        larger.absent[ghost->period % PERIODS_KEPT] -=
            (int64_t)ghost->weight * (ghost->size + INDEX_BYTES_PER_ITEM);
    ghost->weight = 0;
}

static struct lasting_ghost *ghosts_of(uint64_t hash) {
    return lasting_ghosts[stripe_for(hash) - stripes.all];
}

RARELY_RUN struct lasting_ghost *sizing_search_ghosts(uint64_t hash) {
    struct lasting_ghost *ghosts = ghosts_of(hash);
    for (struct lasting_ghost *ghost = ghosts; ghost < ghosts + SIZING_GHOSTS_PER_STRIPE; ghost++) {
        if (ghost->weight > 0 && ghost->position == hash_position(hash))
            return ghost;
    }
    return NULL;
}

static void publish_tags(uint64_t hash) {
    uint64_t tags = 0;
    for (unsigned i = 0; i < SIZING_GHOSTS_PER_STRIPE; i++)
        tags = tags << 16 | (uint16_t)ghosts_of(hash)[i].position;
    stripe_for(hash)->ghost_tags = tags;
}

static struct lasting_ghost *place_for_ghost(const struct cache_ctx *ctx, uint64_t hash) {
    struct lasting_ghost *ghosts = ghosts_of(hash);
    struct lasting_ghost *place = NULL;
    for (struct lasting_ghost *ghost = ghosts; ghost < ghosts + SIZING_GHOSTS_PER_STRIPE; ghost++) {
        if (ghost->weight > 0 && is_obsolete(ctx, ghost))
            sizing_drop_ghost(ghost);
        if (ghost->weight == 0)
            place = ghost;
    }
    return place;
}

/* The number of evictions between samples is random, and on average that of a stripe's slots. At
 * that pace a stripe's few lasting ghosts are enough for PERIODS_KEPT. If it has no room for this
 * one, the next sample stands for these evictions too. */
RARELY_RUN void sizing_sample_eviction(struct cache_ctx *ctx, uint64_t hash,
                                       const struct item *item) {
    struct unsampled *unsampled = &ctx->unsampled;
    struct lasting_ghost *ghost = place_for_ghost(ctx, hash);
    add_absent(unsampled->bytes + (uint64_t)unsampled->evictions * INDEX_BYTES_PER_ITEM);
    size_t size = item_size(item);
    larger.sizes += 256 * size;
    larger.sizes_per_cost += (uint64_t)(256 * (float)size / ranking_cost_of(size));
    uint32_t weight = MIN(unsampled->weight + unsampled->evictions, WEIGHT_MAX);
    if (ghost)
        *ghost =
            (struct lasting_ghost){hash_position(hash), MIN(item_expires(item), UINT32_MAX), weight,
                                   larger.period & PERIOD_MASK, MIN(size, SIZE_MAX_NOTED)};
    publish_tags(hash);
    *unsampled = (struct unsampled){
        .gap = (uint32_t)(context_random(ctx) % (2UL * assoc_rows() * BUCKET_SLOTS)),
        .weight = ghost ? 0 : weight,
    };
}

RARELY_RUN uint32_t sizing_hit_ghost(const struct cache_ctx *ctx,
                                     const struct lasting_ghost *ghost) {
    if (is_obsolete(ctx, ghost))
        return 0;
    /* On average, half of its own period came after it. */
    int64_t after = larger.absent[ghost->period % PERIODS_KEPT] / 2;
    for (uint32_t i = periods_since(ghost); i > 0; i--)
        after += larger.absent[(ghost->period + i) % PERIODS_KEPT];
    /* The policy keeps an item longer if its size costs less than that of the average byte. */
    double needed = (double)after * ranking_cost_of(ghost->size) * (double)larger.sizes_per_cost /
                    (double)larger.sizes;
    for (size_t i = 0; i < LARGER; i++) {
        int64_t more = (int64_t)(megabytes_of(larger_quarters[i]) * MB) - settings.maxbytes;
        if (needed < USABLE_SHARE * (double)more)
            larger.hits_gained[i] += ghost->weight;
    }
    return ghost->weight;
}

void sizing_note_flush(void) {
    for (size_t i = 0; i < PERIODS_KEPT; i++)
        larger.absent[i] = 0;
    larger.period += PERIODS_KEPT;
}

/* The report */

static void add_point(struct cache_sizing *sizing, unsigned quarters, double hits) {
    uint64_t megabytes = megabytes_of(quarters);
    /* A very small limit rounds several sizes to the same number. */
    bool repeats = sizing->count > 0 && sizing->points[sizing->count - 1].megabytes == megabytes;
    if (megabytes > 0 && !repeats)
        sizing->points[sizing->count++] =
            (struct cache_sizing_point){megabytes, (uint64_t)CLAMP(hits, 0, (double)sizing->gets)};
}

void cache_sizing(struct cache_sizing *sizing) {
    pthread_mutex_lock(&lock);
    count_lost_hits(true);
    uint64_t hits = smaller.hits_surveyed - smaller.hits_at_reset;
    uint64_t misses = stats_since_start(COUNTER_get_misses) - smaller.misses_at_reset;
    *sizing = (struct cache_sizing){.megabytes = megabytes_of(4), .gets = hits + misses};
    if (sizing->gets >= GETS_MIN) {
        /* No estimate for a size is below that for a smaller one. */
        double lost = (double)hits;
        for (size_t i = 0; i < SMALLER; i++) {
            lost = MIN(lost, smaller.hits_lost[i]);
            if (megabytes_of(smaller_quarters[i]) < sizing->megabytes)
                add_point(sizing, smaller_quarters[i], (double)hits - lost);
        }
        add_point(sizing, 4, (double)hits);
        for (size_t i = 0; i < LARGER; i++)
            add_point(sizing, larger_quarters[i], (double)(hits + larger.hits_gained[i]));
    }
    pthread_mutex_unlock(&lock);
}

void sizing_reset(void) {
    pthread_mutex_lock(&lock);
    count_lost_hits(true);
    smaller.hits_at_reset = smaller.hits_surveyed;
    smaller.misses_at_reset = stats_since_start(COUNTER_get_misses);
    memset(smaller.hits_lost, 0, sizeof smaller.hits_lost);
    for (size_t i = 0; i < LARGER; i++)
        larger.hits_gained[i] = 0;
    pthread_mutex_unlock(&lock);
}

bool sizing_init(void) {
    memset(&smaller, 0, sizeof smaller);
    memset(&larger, 0, sizeof larger);
    lasting_ghosts = calloc(stripes.count, sizeof *lasting_ghosts);
    return lasting_ghosts != NULL;
}

void sizing_destroy(void) {
    free(lasting_ghosts);
    lasting_ghosts = NULL;
}
