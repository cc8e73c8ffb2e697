#include "engine/policy.h"

#include <math.h>
#include <pthread.h>

#include "assoc.h"
#include "base/settings.h"

/* A generation ends when 1/FILLS_PER_MEMORY of the memory has been filled anew, or when
 * 1/REUSES_PER_MEMORY of it has been used again. Reads move the clock so slowly because each new
 * generation makes the next hit on every key write to its bucket. */
#define FILLS_PER_MEMORY 32
#define REUSES_PER_MEMORY 4
/* A key is protected until 1/PROTECTED_SHARE of the memory has been stored or read after it. */
#define PROTECTED_SHARE 4

/* The threads together keep at most a generation's stores from the clock. */
#define REPORT_BYTES_MAX (256 * KB)
#define REPORTS_PER_GENERATION_MIN 8
/* A thread that is this many reports behind waits for its turn to report. */
#define REPORTS_OVERDUE 8

/* The census counts the keys that wait for a hit. In each generation it covers CENSUS_BUCKETS, or
 * enough to go round the table within CENSUS_GENERATIONS. On its way it sets very old keys back to
 * AGE_OLDEST, so that their stamps never wrap. */
#define CENSUS_BUCKETS 512
#define CENSUS_GENERATIONS 96
#define AGE_OLDEST 256
/* No key gets this old, so these stamps belong to the generations that are about to begin. */
#define AGE_WRAPPED (POLICY_STAMPS - FILLS_PER_MEMORY)
#define AGE_NEAR_WRAP (AGE_WRAPPED - CENSUS_GENERATIONS - FILLS_PER_MEMORY)

#define GENERATIONS_PER_SURVEY 4
#define FIRST_LARGE_KIND (POLICY_KINDS - POLICY_USES)
#define LARGE_ITEMS_PER_MEASURE 16

/* Evidence fades by this factor in each generation. */
#define LASTING_FADE (1.0F - 1.0F / 128)
#define RECENT_FADE (1.0F - 1.0F / 4)
/* A guess counts as this many hits, so it rules until real ones outnumber them. */
#define GUESS_WEIGHT 4.0F
/* Hits, or waiting keys, that chance alone may explain. */
#define DOUBT 4.0F
/* A drought of hits lowers a rate by this factor at most. */
#define TREND_MIN 1e-4F
/* Every key is credited with this rate divided by its age. It is too small to outweigh real hits,
 * but where there are none it makes the oldest go first, and not just the largest. */
#define RECENCY_RATE 0.004F
#define SIZE_KNEE 1024
/* Size classes share their evidence in pairs. */
#define OCTAVES (POLICY_SIZES / 2)

/* The first age of each age class. */
static const uint16_t age_starts[POLICY_AGES + 1] = {
    0, 1, 2, 4, 6, 9, 12, 16, 20, 26, 34, 48, 64, 96, 160, AGE_OLDEST, POLICY_STAMPS};

/* What was seen of the keys with one history. Hits divided by waiting is their rate of hits. */
struct evidence {
    float hits;
    float waiting; /* keys times generations */
};

struct record {
    struct evidence lasting, recent;
};

/* The keys that were seen in some buckets. */
struct census {
    uint32_t keys[2][POLICY_KINDS][POLICY_AGES]; /* items, then ghosts */
};

struct policy policy;

/* Guards the two structs below. Lock order: this, then a stripe. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
    size_t filled, reused;         /* bytes, in this generation */
    size_t used_in[POLICY_STAMPS]; /* bytes stored or read in each generation, by its stamp */
} timeline;

static struct {
    struct policy_tally *tallies;
    size_t tally_count;
    size_t next_bucket;
    size_t buckets_counted; /* in this generation's census */
    float coverage;         /* the share of the table that the last census saw */
    struct census census;
    /* The sums of the tallies, as they were last gathered. */
    uint32_t hits_seen[POLICY_KINDS][POLICY_AGES];
    uint32_t item_hits_seen[POLICY_KINDS][POLICY_AGES];
    struct record records[OCTAVES][POLICY_USES][POLICY_AGES];
    float large_sizes[POLICY_USES][POLICY_AGES];
    unsigned large_items_seen;
    struct policy_survey survey;
    uint32_t surveyed_in; /* the generation */
} learning;

uint16_t history_of(size_t size, unsigned uses, unsigned age) {
    size = MAX(size, 32);
    unsigned top_bit = 63 - (unsigned)__builtin_clzll(size);
    unsigned level = MIN(2 * (top_bit - 5) + (size >> (top_bit - 1) & 1), POLICY_SIZES - 1);
    unsigned stamp = (load_relaxed(&policy.generation) - MIN(age, AGE_OLDEST)) % POLICY_STAMPS;
    return (uint16_t)((level * POLICY_USES + MIN(uses, POLICY_USES - 1)) * POLICY_STAMPS + stamp);
}

/* Gathering evidence */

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

/* The last size class has no upper bound, so a running mean of its items' sizes is kept. */
static void measure_large_item(struct bucket *bucket, unsigned index, float *mean) {
    struct stripe *stripe = assoc_stripe_of(bucket);
    stripe_lock(stripe);
    if (bucket->tags[index] >= TAG_FIRST_ITEM)
        *mean += ((float)item_size(bucket_item(bucket, index)) - *mean) / (*mean > 0 ? 8 : 1);
    stripe_unlock(stripe);
}

UNLOCKED_HINT static void take_census(struct census *census, size_t bucket_count) {
    uint32_t generation = policy.generation;
    size_t table_size = assoc_bucket_count();
    while (bucket_count-- > 0) {
        if (learning.next_bucket >= table_size)
            learning.next_bucket = 0;
        struct bucket *bucket = &table.buckets[learning.next_bucket++];
        slot_set ghosts = bucket_match(bucket, TAG_GHOST);
        bool near_wrap = false;
        FOR_EACH_SLOT (index, (uint8_t)~bucket_match(bucket, TAG_EMPTY)) {
            uint16_t history = bucket->history[index];
            unsigned age = history_age_class(history);
            bool ghost = ghosts >> index & 1;
            /* A key that has expired waits for no hit. */
            census->keys[ghost][history / POLICY_STAMPS][age] +=
                !(ghost & (bucket_ghost(bucket, index) == GHOST_EXPIRED));
            if (unlikely(history >= history_of_kind(FIRST_LARGE_KIND)) && !ghost) {
                float *mean = &learning.large_sizes[history_uses(history)][age];
                if (*mean == 0 || ++learning.large_items_seen % LARGE_ITEMS_PER_MEASURE == 0)
                    measure_large_item(bucket, index, mean);
            }
            near_wrap |= history_age(history, generation) >= AGE_NEAR_WRAP;
        }
        if (near_wrap)
            hold_back_stamps(bucket);
    }
}

/* Returns the sum of the tallies' hits on items, which wraps. */
static uint32_t survey_hits(unsigned kind, unsigned age) {
    uint32_t hits = 0;
    for (const struct policy_tally *tally = learning.tallies; tally; tally = tally->next)
        hits += load_relaxed(&tally->hits[kind][age]);
    learning.survey.hits[kind][age] += (float)(hits - learning.item_hits_seen[kind][age]);
    return learning.item_hits_seen[kind][age] = hits;
}

static void survey_bytes(const struct census *census) {
    for (unsigned kind = 0; kind < POLICY_KINDS; kind++) {
        /* The middle of the size class, and a slot of the table. */
        float size = 0.85F * (float)history_size_bound(history_of_kind(kind)) + 12;
        for (unsigned age = 0; age < POLICY_AGES; age++)
            learning.survey.bytes[kind][age] +=
                (float)census->keys[0][kind][age] *
                (kind < FIRST_LARGE_KIND ? size : learning.large_sizes[kind % POLICY_USES][age]);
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
    const struct census *census = &learning.census;
    for (unsigned kind = 0; kind < POLICY_KINDS; kind++) {
        unsigned size = kind / POLICY_USES;
        for (unsigned age = 0; age < POLICY_AGES; age++) {
            uint32_t hits = survey_hits(kind, age);
            for (const struct policy_tally *tally = learning.tallies; tally; tally = tally->next)
                hits += load_relaxed(&tally->ghost_hits[kind][age]);
            /* The census saw only some of the waiting keys, so the hits are scaled to match. */
            struct evidence more = {
                learning.coverage * (float)(hits - learning.hits_seen[kind][age]),
                (float)(census->keys[0][kind][age] + census->keys[1][kind][age])};
            add_to_record(&learning.records[size / 2][kind % POLICY_USES][age], more,
                          size % 2 == 0);
            learning.hits_seen[kind][age] = hits;
        }
    }
    survey_bytes(census);
    memset(&learning.census, 0, sizeof learning.census);
    learning.buckets_counted = 0;
}

/* Ranking */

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
    return best;
}

static void publish_rank(unsigned kind, unsigned age, float rank) {
    uint32_t bits;
    memcpy(&bits, &rank, sizeof bits);
    learning.survey.learned_rank[kind][age] = bits;
    if (age >= POLICY_YOUNG_CLASSES)
        store_relaxed(&policy.rank[kind][age], bits);
}

/* Learned ranks go up to 1, and the young ones from 4 to RANK_MAX. */
static void rank_the_young(void) {
    for (unsigned kind = 0; kind < POLICY_KINDS; kind++) {
        for (unsigned age = 0; age < POLICY_YOUNG_CLASSES; age++)
            store_relaxed(&policy.rank[kind][age], RANK_MAX - 2 * age * RANK_OCTAVE);
    }
}

/* Most of the gain from counting size is made among the small
 * items, and the large ones pay for the rest. So size beyond SIZE_KNEE counts only in the upper
 * half of the range of --size-weight. */
float policy_cost_of(size_t bytes) {
    float weight = (float)settings.size_weight / 100;
    return powf((float)MIN(bytes, SIZE_KNEE), weight) *
           powf((float)MAX(bytes, SIZE_KNEE) / SIZE_KNEE, MAX(2 * weight - 1, 0));
}

static void rank_the_older(void) {
    float per_byte[POLICY_SIZES];
    for (unsigned size = 0; size < POLICY_SIZES; size++)
        per_byte[size] =
            1 / policy_cost_of(history_size_bound(history_of_kind(size * POLICY_USES)));
    for (unsigned uses = 0; uses < POLICY_USES; uses++) {
        float common[POLICY_AGES];
        estimate_common_rates(uses, common);
        for (unsigned octave = 0; octave < OCTAVES; octave++) {
            float rates[POLICY_AGES];
            estimate_rates(learning.records[octave][uses], common, rates);
            for (unsigned age = 0; age < POLICY_AGES; age++) {
                float hits = worth(rates, age) + RECENCY_RATE / (float)age_starts[age + 1];
                for (unsigned size = 2 * octave; size < 2 * octave + 2; size++)
                    publish_rank(size * POLICY_USES + uses, age, MIN(hits * per_byte[size], 1));
            }
        }
    }
}

/* The clock */

static void classify_stamps(uint32_t generation) {
    for (unsigned age = 0, age_class = 0; age < POLICY_STAMPS; age++) {
        age_class += age == age_starts[age_class + 1];
        store_relaxed(&policy.age_class[(generation - age) % POLICY_STAMPS],
                      age < AGE_WRAPPED ? age_class : 0);
    }
}

/* A key may have been the last of its generation, so only the later generations count against it.
 */
static void protect_recent_keys(void) {
    uint32_t ages = 1;
    for (size_t later = 0; ages < AGE_OLDEST; ages++) {
        later += timeline.used_in[(policy.generation - ages + 1) % POLICY_STAMPS];
        if (later >= policy.memory / PROTECTED_SHARE)
            break;
    }
    if (ages != policy.protected_ages)
        policy.protected_ages = ages;
}

/* How many generations' worth of bytes the current one has seen. */
static double generation_progress(void) {
    return (double)MAX(timeline.filled * FILLS_PER_MEMORY, timeline.reused * REUSES_PER_MEMORY) /
           (double)policy.memory;
}

/* Several pass at once when an item is larger than a generation. */
static void end_generations(uint32_t count, size_t table_size) {
    learning.coverage = (float)learning.buckets_counted / (float)(table_size * count);
    gather_evidence();
    rank_the_older();
    timeline.filled = timeline.reused = 0;
    for (uint32_t i = 1; i <= count; i++)
        timeline.used_in[(policy.generation + i) % POLICY_STAMPS] = 0;
    /* In this order, no sweep sees a key as older than the protection allows for. */
    policy.protected_ages += count;
    policy.generation += count;
    classify_stamps(policy.generation);
}

OUT_OF_LINE bool policy_report(struct policy_tally *tally) {
    if (tally->used > REPORTS_OVERDUE * tally->report_at)
        pthread_mutex_lock(&lock);
    else if (pthread_mutex_trylock(&lock) != 0)
        return false;
    /* The bytes are booked to the earliest generation that they can be from. Booked late, they
     * would count against keys that were used after them. */
    if (policy.generation - tally->reported_in < AGE_OLDEST)
        timeline.used_in[tally->reported_in % POLICY_STAMPS] += tally->used;
    double before = generation_progress();
    timeline.filled += tally->filled;
    timeline.reused += tally->used - tally->filled;
    double progress = MIN(generation_progress(), FILLS_PER_MEMORY);

    size_t table_size = assoc_bucket_count();
    double quota = (double)MAX(CENSUS_BUCKETS, table_size / CENSUS_GENERATIONS);
    size_t buckets = (size_t)ceil(quota * MAX(progress - before, 0));
    take_census(&learning.census, buckets);
    learning.buckets_counted += buckets;
    if (progress >= 1)
        end_generations((uint32_t)progress, table_size);
    protect_recent_keys();

    size_t reports = MAX(learning.tally_count, REPORTS_PER_GENERATION_MIN);
    tally->report_at = MIN(policy.memory / FILLS_PER_MEMORY / reports, REPORT_BYTES_MAX);
    tally->reported_in = policy.generation;
    tally->filled = tally->used = 0;
    bool survey_due = policy.generation - learning.surveyed_in >= GENERATIONS_PER_SURVEY;
    pthread_mutex_unlock(&lock);
    return survey_due;
}

void policy_take_survey(struct policy_survey *survey, bool up_to_now) {
    static struct census census;
    pthread_mutex_lock(&lock);
    if (up_to_now) {
        memset(&census, 0, sizeof census);
        take_census(&census, CENSUS_BUCKETS);
        survey_bytes(&census);
        for (unsigned cell = 0; cell < POLICY_KINDS * POLICY_AGES; cell++)
            survey_hits(cell / POLICY_AGES, cell % POLICY_AGES);
    }
    *survey = learning.survey;
    memset(learning.survey.bytes, 0, sizeof learning.survey.bytes);
    memset(learning.survey.hits, 0, sizeof learning.survey.hits);
    learning.surveyed_in = policy.generation;
    pthread_mutex_unlock(&lock);
}

void policy_set_memory(size_t bytes) {
    pthread_mutex_lock(&lock);
    policy.memory = bytes;
    protect_recent_keys();
    pthread_mutex_unlock(&lock);
}

void policy_init(void) {
    memset(&timeline, 0, sizeof timeline);
    memset(&learning, 0, sizeof learning);
    /* The items of a warm restart have ages from before the start. */
    for (unsigned stamp = 1; stamp < POLICY_STAMPS; stamp++)
        timeline.used_in[stamp] = (size_t)settings.maxbytes / FILLS_PER_MEMORY;
    learning.coverage = 1;
    policy.generation = 0;
    classify_stamps(0);
    rank_the_young();
    rank_the_older();
    policy_set_memory((size_t)settings.maxbytes);
}

void policy_add_tally(struct policy_tally *tally) {
    tally->next = learning.tallies;
    learning.tallies = tally;
    learning.tally_count++;
}
