#include "engine/ranking.h"

#include <math.h>
#include <string.h>

#include "base/settings.h"
#include "engine/fairness.h"

/* Each record fades by this factor in a generation. */
#define LASTING_FADE (1.0F - 1.0F / 128)
#define RECENT_FADE (1.0F - 1.0F / 4)
/* A guess counts as this many hits, so it rules until real ones outnumber them. */
#define GUESS_WEIGHT 4.0F
/* So few hits, or so few keys, may be mere chance. Estimates add this number to small counts, which
 * keeps them from swinging. */
#define DOUBT 4.0F
/* A drought of hits lowers a rate by this factor at most. */
#define TREND_MIN 1e-4F
/* Every key is credited with this rate divided by its age. It is too small to outweigh real hits,
 * but where there are none it makes the oldest go first, and not just the largest. */
#define RECENCY_RATE 0.004F

/* A higher --size-weight than this lets large items pay for the hits of small ones. */
#define FAIR_WEIGHT_MAX 85
/* All larger items cost the same. */
#define SIZE_COUNTED_MAX (8 * KB)

/* Hits divided by waiting is a rate: hits per key and generation. */
struct record {
    float hits;
    float waiting; /* keys times generations */
};

/* The lasting record is the more exact. The recent one shows when the workload has changed. */
struct records {
    struct record lasting, recent;
};

static struct {
    struct records records[POLICY_BANDS][POLICY_USES][POLICY_AGES];
    float coverage; /* of the last census */
    struct rates rates;
    uint32_t ranks[POLICY_KINDS][POLICY_AGES];
} learned;

/* Keeping the records */

static void add_to_record(struct record *to, struct record more, float fade) {
    /* The tiny addend keeps what fades for ever clear of slow, subnormal floats. */
    to->hits = to->hits * fade + more.hits + 1e-9F;
    to->waiting = to->waiting * fade + more.waiting + 1e-9F;
}

/* Items and ghosts count alike. The census saw only some of the waiting keys, so the hits are
 * scaled to match. */
static struct record record_of(const struct evidence *evidence, unsigned band, unsigned uses,
                               unsigned age) {
    uint32_t hits = 0;
    uint32_t waiting = 0;
    for (unsigned size = 2 * band; size < 2 * band + 2; size++) {
        unsigned kind = size * POLICY_USES + uses;
        hits +=
            evidence->counts[TALLY_HITS][kind][age] + evidence->counts[TALLY_GHOST_HITS][kind][age];
        waiting += evidence->census.items[kind][age] + evidence->census.ghosts[kind][age];
    }
    return (struct record){evidence->coverage * (float)hits, (float)waiting};
}

static void keep_records(const struct evidence *evidence) {
    learned.coverage = evidence->coverage;
    for (unsigned band = 0; band < POLICY_BANDS; band++) {
        for (unsigned uses = 0; uses < POLICY_USES; uses++) {
            for (unsigned age = 0; age < POLICY_AGES; age++) {
                struct record latest = record_of(evidence, band, uses, age);
                add_to_record(&learned.records[band][uses][age].lasting, latest, LASTING_FADE);
                add_to_record(&learned.records[band][uses][age].recent, latest, RECENT_FADE);
            }
        }
    }
}

/* Estimating rates */

/* A cautious rate from the record alone. An estimate is never lower, so that real hits count even
 * where the guess was far too low. */
static float proven_rate(struct record seen) {
    return seen.hits * seen.hits / (seen.hits + DOUBT * learned.coverage) / (seen.waiting + DOUBT);
}

/* Estimates one rate for each age class. It starts from the lasting record, and leans on the guess
 * while that record has few hits. Then `trend` scales it down if far fewer hits came lately than it
 * predicts. A trend found at one age carries over to the later ones, until those have evidence of
 * their own. */
static void estimate_rates(const struct records records[POLICY_AGES],
                           const float guesses[POLICY_AGES], float rates[POLICY_AGES]) {
    float trend = 1;
    for (unsigned age = 0; age < POLICY_AGES; age++) {
        struct record lasting = records[age].lasting;
        struct record recent = records[age].recent;
        float rate =
            (lasting.hits + GUESS_WEIGHT) / (lasting.waiting + GUESS_WEIGHT / guesses[age]);
        rate = MAX(rate, proven_rate(lasting));
        trend = MIN((2 * recent.hits + DOUBT * trend) / (rate * recent.waiting + DOUBT), 1);
        rates[age] = MAX(rate * MAX(trend, TREND_MIN), proven_rate(recent) / 2);
    }
}

/* Estimates the rates of all sizes together. These then serve as the guess for each band. They need
 * a first guess too: that a key which was used more often, or more lately, will be used sooner. */
static void estimate_common_rates(unsigned uses, float rates[POLICY_AGES]) {
    struct records all[POLICY_AGES] = {0};
    float guesses[POLICY_AGES];
    for (unsigned age = 0; age < POLICY_AGES; age++) {
        guesses[age] = (0.05F + 0.2F * (float)uses) / (float)age_class_starts[age + 1];
        for (unsigned band = 0; band < POLICY_BANDS; band++) {
            add_to_record(&all[age].lasting, learned.records[band][uses][age].lasting, 1);
            add_to_record(&all[age].recent, learned.records[band][uses][age].recent, 1);
        }
    }
    estimate_rates(all, guesses, rates);
}

static void estimate_all_rates(void) {
    for (unsigned uses = 0; uses < POLICY_USES; uses++) {
        float common[POLICY_AGES];
        estimate_common_rates(uses, common);
        for (unsigned band = 0; band < POLICY_BANDS; band++)
            estimate_rates(learned.records[band][uses], common, learned.rates.of[band][uses]);
    }
}

/* Ranking */

/* A key might be kept for one more age class, or two, or more. Its worth is the best average rate
 * among those choices. So a key whose one hit comes late is kept for it. */
static float worth(const float rates[POLICY_AGES], unsigned from_age) {
    float best = 0;
    float hits = 0;
    for (unsigned age = from_age; age < POLICY_AGES; age++) {
        hits += rates[age] * (float)age_class_width(age);
        best = MAX(best, hits / (float)(age_class_starts[age + 1] - age_class_starts[from_age]));
    }
    return best + RECENCY_RATE / (float)age_class_starts[from_age + 1];
}

float ranking_cost_of(size_t bytes) {
    return powf((float)MIN(bytes, SIZE_COUNTED_MAX), (float)settings.size_weight / 100);
}

/* The young rank above all that is learned, by their age alone. */
static void publish_rank(unsigned kind, unsigned age, float rank) {
    uint32_t *bits = &learned.ranks[kind][age];
    memcpy(bits, &rank, sizeof *bits);
    *bits = MIN(*bits, RANK_LEARNED_MAX);
    store_relaxed(&policy.rank[kind][age],
                  age < POLICY_YOUNG_CLASSES ? RANK_MAX - 2 * age * RANK_OCTAVE : *bits);
}

static void rank_band(unsigned band) {
    float costs[] = {ranking_cost_of(size_class_bound(2 * band)),
                     ranking_cost_of(size_class_bound(2 * band + 1))};
    for (unsigned age = 0; age < POLICY_AGES; age++) {
        float boost = settings.size_weight <= FAIR_WEIGHT_MAX ? fairness_boost(band, age) : 1;
        for (unsigned uses = 0; uses < POLICY_USES; uses++) {
            float hits = boost * worth(learned.rates.of[band][uses], age);
            for (unsigned half = 0; half < 2; half++)
                publish_rank((2 * band + half) * POLICY_USES + uses, age, hits / costs[half]);
        }
    }
}

static void rank_all(void) {
    for (unsigned band = 0; band < POLICY_BANDS; band++)
        rank_band(band);
}

uint32_t ranking_learned(unsigned kind, unsigned age) {
    return learned.ranks[kind][age];
}

void ranking_update(const struct evidence *evidence) {
    keep_records(evidence);
    estimate_all_rates();
    fairness_update(evidence, &learned.rates);
    rank_all();
}

void ranking_init(void) {
    memset(&learned, 0, sizeof learned);
    learned.coverage = 1;
    fairness_init();
    estimate_all_rates();
    rank_all();
}
