#include "engine/policy.h"

#include <math.h>
#include <pthread.h>

#include "assoc.h"
#include "base/settings.h"
#include "engine/ranking.h"

/* A generation ends when 1/FILLS_PER_MEMORY of the memory has been filled anew, or when
 * 1/REUSES_PER_MEMORY of it has been used again. Reads move the clock so slowly because each new
 * generation makes the next hit on every key write to its bucket. */
#define FILLS_PER_MEMORY 32
#define REUSES_PER_MEMORY 4
/* A key is protected until 1/PROTECTED_SHARE of the memory has been stored or read after it. */
#define PROTECTED_SHARE 4

/* Threads report their bytes to the clock in batches. These are so small that all threads together
 * never hold back more than one generation. */
#define REPORT_BYTES_MAX (256 * KB)
#define REPORTS_PER_GENERATION_MIN 8
/* A thread that finds the lock taken reports later instead of waiting, until it is this many
 * reports behind. */
#define REPORTS_OVERDUE 8

_Static_assert(FILLS_PER_MEMORY <= POLICY_STAMPS - AGE_WRAPPED, "one report cannot wrap a stamp");

#define GENERATIONS_PER_SURVEY 4
#define SURVEY_BUCKETS 512

/* Guards all that follows, and the state of evidence.c, ranking.c and fairness.c. Lock order: this,
 * then a stripe. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
    size_t tally_count;
    size_t filled, reused;         /* bytes, in this generation */
    size_t used_in[POLICY_STAMPS]; /* bytes stored or read in each generation, by its stamp */
    struct evidence evidence;      /* of this generation */
} timeline;

static struct {
    float bytes[POLICY_KINDS][POLICY_AGES];
    uint32_t hits[POLICY_KINDS][POLICY_AGES]; /* the tallies' sums at the last survey */
    uint32_t taken_in;                        /* the generation of that */
} survey;

/* Surveys */

static void add_to_survey(const struct key_census *census) {
    for (unsigned kind = 0; kind < POLICY_KINDS; kind++) {
        for (unsigned age = 0; age < POLICY_AGES; age++) {
            if (census->items[kind][age] > 0)
                survey.bytes[kind][age] += (float)census->items[kind][age] *
                                           (evidence_item_size(kind, age) + INDEX_BYTES_PER_ITEM);
        }
    }
}

void policy_take_survey(struct policy_survey *out, bool up_to_now) {
    static struct key_census census;
    pthread_mutex_lock(&lock);
    if (up_to_now) {
        memset(&census, 0, sizeof census);
        evidence_take_census(&census, SURVEY_BUCKETS);
        add_to_survey(&census);
    }
    evidence_sum(TALLY_HITS, out->hits);
    for (unsigned kind = 0; kind < POLICY_KINDS; kind++) {
        for (unsigned age = 0; age < POLICY_AGES; age++) {
            out->hits[kind][age] -= survey.hits[kind][age];
            survey.hits[kind][age] += out->hits[kind][age];
            out->bytes[kind][age] = survey.bytes[kind][age];
            survey.bytes[kind][age] = 0;
            out->learned_rank[kind][age] = ranking_learned(kind, age);
        }
    }
    survey.taken_in = policy.generation;
    pthread_mutex_unlock(&lock);
}

/* The clock */

static void classify_stamps(uint32_t generation) {
    for (unsigned age = 0, age_class = 0; age < POLICY_STAMPS; age++) {
        age_class += age == age_class_starts[age_class + 1];
        store_relaxed(&policy.age_class[(generation - age) % POLICY_STAMPS],
                      age < AGE_WRAPPED ? age_class : 0);
    }
}

/* Works out how many ages are protected. A key may have been the last one used in its generation,
 * so only the bytes of later generations count as used after it. */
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
static void end_generations(uint32_t count) {
    struct evidence *evidence = &timeline.evidence;
    evidence->coverage =
        (float)MAX(evidence->census.buckets, 1) / (float)(assoc_bucket_count() * count);
    evidence_gather(evidence);
    ranking_update(evidence);
    add_to_survey(&evidence->census);
    memset(&evidence->census, 0, sizeof evidence->census);

    timeline.filled = timeline.reused = 0;
    for (uint32_t i = 1; i <= count; i++)
        timeline.used_in[(policy.generation + i) % POLICY_STAMPS] = 0;
    /* Sweeps read these two without the lock. Widening the protection first makes sure that none
     * sees a key as older while the protection is still the narrower one. */
    policy.protected_ages += count;
    policy.generation += count;
    classify_stamps(policy.generation);
}

/* The bytes may have been reported already. Then they are taken from those that are filled next. */
static void apply_refund(struct policy_tally *tally) {
    size_t bytes = MIN(tally->refund, tally->filled);
    tally->refund -= bytes;
    tally->filled -= bytes;
    tally->used -= bytes;
}

OUT_OF_LINE bool policy_report(struct policy_tally *tally) {
    apply_refund(tally);
    if (tally->used > REPORTS_OVERDUE * tally->report_at)
        pthread_mutex_lock(&lock);
    else if (pthread_mutex_trylock(&lock) != 0)
        return false;
    /* The thread gathered these bytes at some time since its last report, so they are booked to the
     * generation of that report. Booked to a later one, they would shorten the protection of keys
     * that were in fact used after them. */
    if (policy.generation - tally->reported_in < AGE_OLDEST)
        timeline.used_in[tally->reported_in % POLICY_STAMPS] += tally->used;
    double before = generation_progress();
    timeline.filled += tally->filled;
    timeline.reused += tally->used - tally->filled;
    double progress = MIN(generation_progress(), FILLS_PER_MEMORY);

    /* The census is spread over the generation, so that no request waits for all of it. */
    double buckets = (double)evidence_census_quota() * MAX(progress - before, 0);
    evidence_take_census(&timeline.evidence.census, (size_t)ceil(buckets));
    if (progress >= 1)
        end_generations((uint32_t)progress);
    protect_recent_keys();

    size_t reports = MAX(timeline.tally_count, REPORTS_PER_GENERATION_MIN);
    tally->report_at = MIN(policy.memory / FILLS_PER_MEMORY / reports, REPORT_BYTES_MAX);
    tally->reported_in = policy.generation;
    tally->filled = tally->used = 0;
    bool survey_due = policy.generation - survey.taken_in >= GENERATIONS_PER_SURVEY;
    pthread_mutex_unlock(&lock);
    return survey_due;
}

void policy_set_memory(size_t bytes) {
    pthread_mutex_lock(&lock);
    policy.memory = bytes;
    protect_recent_keys();
    pthread_mutex_unlock(&lock);
}

void policy_init(void) {
    memset(&timeline, 0, sizeof timeline);
    memset(&survey, 0, sizeof survey);
    /* The items of a warm restart have ages from before the start. */
    for (unsigned stamp = 1; stamp < POLICY_STAMPS; stamp++)
        timeline.used_in[stamp] = (size_t)settings.maxbytes / FILLS_PER_MEMORY;
    policy.generation = 0;
    classify_stamps(0);
    evidence_init();
    ranking_init();
    policy_set_memory((size_t)settings.maxbytes);
}

void policy_add_tally(struct policy_tally *tally) {
    evidence_add_tally(tally);
    timeline.tally_count++;
}
