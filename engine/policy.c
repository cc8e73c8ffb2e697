#include "engine/policy.h"

#include <math.h>
#include <pthread.h>

#include "assoc.h"
#include "base/settings.h"

#define GENERATIONS_PER_TURNOVER 32
/* A thread reports what it has filled this many times a generation, or every REPORT_BYTES_MAX. */
#define REPORTS_PER_GENERATION 8
#define REPORT_BYTES_MAX (256 * KB)

/* The census covers this many buckets a generation, or enough to go round within
 * CENSUS_GENERATIONS. On its way it makes the very old a little younger, so that their stamps never
 * wrap. */
#define CENSUS_BUCKETS 512
#define CENSUS_GENERATIONS 96
#define AGE_OLDEST 256
/* So no key gets this old. One that seems so was used in a generation that its reader has yet to
 * see. */
#define AGE_WRAPPED (POLICY_STAMPS - GENERATIONS_PER_TURNOVER)
#define AGE_NEAR_WRAP (AGE_WRAPPED - CENSUS_GENERATIONS - GENERATIONS_PER_TURNOVER)

/* Evidence fades by this much a generation. */
#define LASTING_FADE (1.0F - 1.0F / 128)
#define RECENT_FADE (1.0F - 1.0F / 4)
/* A guess counts as this many hits, so it rules until real ones outnumber them. */
#define GUESS_WEIGHT 4.0F
/* Hits, or waiting keys, that chance alone may explain. */
#define DOUBT 4.0F
#define TREND_MIN 1e-4F
/* Keys used in this generation or the last go only after all others, so that what was just stored
 * can be read back. */
#define YOUNG_AGES 2
#define YOUNG_BONUS 1e9F
/* Sizes share their evidence in pairs. */
#define OCTAVES (POLICY_SIZES / 2)

static const uint16_t age_starts[POLICY_AGES + 1] = {
    0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 160, AGE_OLDEST, POLICY_STAMPS};

struct evidence {
    float hits;
    float waiting; /* keys times generations */
};

struct record {
    struct evidence lasting, recent;
};

struct policy policy;

/* Lock order: this, then a stripe. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    struct policy_tally *tallies;
    size_t filled; /* in this generation */
    size_t next_bucket;
    size_t surveyed; /* buckets in this generation's census */
    float coverage;  /* the share of the table that the last census saw */
    uint32_t census[POLICY_KINDS][POLICY_AGES];
    uint32_t hits_seen[POLICY_KINDS][POLICY_AGES];
    struct record records[OCTAVES][POLICY_USES][POLICY_AGES];
} learning;

uint16_t history_of(size_t size, unsigned uses, unsigned age) {
    size = MAX(size, 32);
    unsigned top_bit = 63 - (unsigned)__builtin_clzll(size);
    unsigned level = MIN(2 * (top_bit - 5) + (size >> (top_bit - 1) & 1), POLICY_SIZES - 1);
    unsigned stamp = (load_relaxed(&policy.generation) - MIN(age, AGE_OLDEST)) % POLICY_STAMPS;
    return (uint16_t)((level * POLICY_USES + MIN(uses, POLICY_USES - 1)) * POLICY_STAMPS + stamp);
}

void policy_hit(struct policy_tally *tally, uint16_t *history) {
    uint32_t generation = load_relaxed(&policy.generation);
    unsigned kind = *history / POLICY_STAMPS;
    add_relaxed(&tally->hits[kind][policy.age_class[history_age(*history, generation)]], 1);
    kind += history_uses(*history) < POLICY_USES - 1;
    uint16_t renewed = (uint16_t)(kind * POLICY_STAMPS + generation % POLICY_STAMPS);
    if (*history != renewed) /* a hot key's bucket stays clean, and shared between cores */
        *history = renewed;
}

static void hold_back_stamps(struct bucket *bucket) {
    struct stripe *stripe = assoc_stripe_of(bucket);
    stripe_lock(stripe);
    FOR_EACH_SLOT (index, (uint8_t)~bucket_match(bucket, TAG_EMPTY)) {
        uint16_t *history = &bucket->history[index];
        if (history_age(*history, policy.generation) > AGE_OLDEST)
            *history = history_renewed(*history, AGE_OLDEST);
    }
    stripe_unlock(stripe);
}

UNLOCKED_HINT static void take_census(size_t bucket_count, size_t table_size) {
    uint32_t generation = policy.generation;
    learning.surveyed += bucket_count;
    while (bucket_count-- > 0) {
        if (learning.next_bucket >= table_size)
            learning.next_bucket = 0;
        struct bucket *bucket = &table.buckets[learning.next_bucket++];
        bool near_wrap = false;
        FOR_EACH_SLOT (index, (uint8_t)~bucket_match(bucket, TAG_EMPTY)) {
            uint16_t history = bucket->history[index];
            unsigned age = history_age(history, generation);
            learning.census[history / POLICY_STAMPS][policy.age_class[age]]++;
            near_wrap |= age >= AGE_NEAR_WRAP;
        }
        if (near_wrap)
            hold_back_stamps(bucket);
    }
}

static void add_evidence(struct evidence *to, struct evidence more, float fade) {
    /* The tiny addend keeps what fades for ever clear of slow, subnormal floats. */
    to->hits = to->hits * fade + more.hits + 1e-9F;
    to->waiting = to->waiting * fade + more.waiting + 1e-9F;
}

static void add_to_record(struct record *record, struct evidence more, bool fade) {
    add_evidence(&record->lasting, more, fade ? LASTING_FADE : 1);
    add_evidence(&record->recent, more, fade ? RECENT_FADE : 1);
}

static void gather_evidence(void) {
    for (unsigned kind = 0; kind < POLICY_KINDS; kind++) {
        unsigned size = kind / POLICY_USES;
        uint32_t hits[POLICY_AGES] = {0};
        for (struct policy_tally *tally = learning.tallies; tally; tally = tally->next) {
            for (unsigned age = 0; age < POLICY_AGES; age++)
                hits[age] += load_relaxed(&tally->hits[kind][age]);
        }
        for (unsigned age = 0; age < POLICY_AGES; age++) {
            /* The census saw only some of the waiting keys, so the hits are scaled down
             * to match. */
            struct evidence generation = {learning.coverage *
                                              (float)(hits[age] - learning.hits_seen[kind][age]),
                                          (float)learning.census[kind][age]};
            add_to_record(&learning.records[size / 2][kind % POLICY_USES][age], generation,
                          size % 2 == 0);
            learning.hits_seen[kind][age] = hits[age];
        }
    }
    memset(learning.census, 0, sizeof learning.census);
    learning.surveyed = 0;
}

/* Rates are hits per key and generation. However low a guess, a few real hits prove this much. */
static float proven_rate(struct evidence seen) {
    return seen.hits * seen.hits / (seen.hits + DOUBT * learning.coverage) / (seen.waiting + DOUBT);
}

/* The long record is the more exact, and the short one overrules it when the workload changes. If
 * hits have dried up at one age, they are taken to have done so at the ages to come, until those
 * have evidence of their own. */
static void estimate_rates(const struct record records[POLICY_AGES],
                           const float guesses[POLICY_AGES], float rates[POLICY_AGES]) {
    float trend = 1;
    for (unsigned age = 0; age < POLICY_AGES; age++) {
        struct evidence lasting = records[age].lasting;
        struct evidence recent = records[age].recent;
        float rate =
            (lasting.hits + GUESS_WEIGHT) / (lasting.waiting + GUESS_WEIGHT / guesses[age]);
        rate = MAX(rate, proven_rate(lasting));
        trend = MIN((2 * recent.hits + DOUBT * trend) / (rate * recent.waiting + DOUBT), 1);
        rates[age] = MAX(rate * MAX(trend, TREND_MIN), proven_rate(recent) / 2);
    }
}

/* What all sizes together show, which is the guess for each of them. Its own guess is that keys
 * used more, and more lately, will be used sooner. */
static void estimate_common_rates(unsigned uses, float rates[POLICY_AGES]) {
    struct record all[POLICY_AGES] = {0};
    float guesses[POLICY_AGES];
    for (unsigned age = 0; age < POLICY_AGES; age++) {
        guesses[age] = (0.05F + 0.2F * (float)uses) / (float)age_starts[age + 1];
        for (unsigned octave = 0; octave < OCTAVES; octave++) {
            add_evidence(&all[age].lasting, learning.records[octave][uses][age].lasting, 1);
            add_evidence(&all[age].recent, learning.records[octave][uses][age].recent, 1);
        }
    }
    estimate_rates(all, guesses, rates);
}

/* A key is worth the best average rate over any span for which it might be kept from now on. That
 * is what saves keys whose one hit comes late. */
static float worth(const float rates[POLICY_AGES], unsigned from_age) {
    float best = 0;
    float hits = 0;
    for (unsigned age = from_age; age < POLICY_AGES; age++) {
        hits += rates[age] * (float)(age_starts[age + 1] - age_starts[age]);
        best = MAX(best, hits / (float)(age_starts[age + 1] - age_starts[from_age]));
    }
    return from_age < YOUNG_AGES ? best * YOUNG_BONUS : best;
}

static void publish_rank(unsigned size, unsigned uses, unsigned age, float rank) {
    uint32_t bits;
    memcpy(&bits, &rank, sizeof bits);
    store_relaxed(&policy.rank[size * POLICY_USES + uses][age], bits);
}

static void rank_all(void) {
    float per_byte[POLICY_SIZES];
    for (unsigned size = 0; size < POLICY_SIZES; size++) {
        size_t bytes = history_size_bound((uint16_t)(size * POLICY_USES * POLICY_STAMPS));
        per_byte[size] = powf((float)bytes, (float)settings.size_weight / -100);
    }
    for (unsigned uses = 0; uses < POLICY_USES; uses++) {
        float common[POLICY_AGES];
        estimate_common_rates(uses, common);
        for (unsigned octave = 0; octave < OCTAVES; octave++) {
            float rates[POLICY_AGES];
            estimate_rates(learning.records[octave][uses], common, rates);
            for (unsigned age = 0; age < POLICY_AGES; age++) {
                float hits = worth(rates, age);
                for (unsigned size = 2 * octave; size < 2 * octave + 2; size++)
                    publish_rank(size, uses, age, hits * per_byte[size]);
            }
        }
    }
}

OUT_OF_LINE void policy_advance(struct policy_tally *tally) {
    size_t generation_bytes = (size_t)settings.maxbytes / GENERATIONS_PER_TURNOVER;
    tally->worth_reporting = MIN(generation_bytes / REPORTS_PER_GENERATION, REPORT_BYTES_MAX);
    if (pthread_mutex_trylock(&lock) != 0)
        return;
    size_t table_size = assoc_bucket_count();
    double per_generation = (double)MAX(CENSUS_BUCKETS, table_size / CENSUS_GENERATIONS);
    take_census((size_t)ceil(per_generation * (double)tally->filled / (double)generation_bytes),
                table_size);
    learning.filled += tally->filled;
    tally->filled = 0;
    size_t generations = learning.filled / generation_bytes;
    if (generations > 0) {
        learning.filled %= generation_bytes;
        learning.coverage = (float)learning.surveyed / (float)(table_size * generations);
        gather_evidence();
        rank_all();
        policy.generation += (uint32_t)MIN(generations, GENERATIONS_PER_TURNOVER);
    }
    pthread_mutex_unlock(&lock);
}

void policy_init(void) {
    memset(&learning, 0, sizeof learning);
    learning.coverage = 1;
    policy.generation = 0;
    for (unsigned age = 0, age_class = 0; age < POLICY_STAMPS; age++) {
        age_class += age == age_starts[age_class + 1];
        policy.age_class[age] = (uint8_t)(age < AGE_WRAPPED ? age_class : 0);
    }
    rank_all();
}

void policy_add_tally(struct policy_tally *tally) {
    tally->next = learning.tallies;
    learning.tallies = tally;
}
