#include "engine/fairness.h"

#include <math.h>
#include <string.h>

/* A band may miss this share of its requests more than it would in the LRU before it is owed
 * anything. */
#define ALLOWANCE 0.002F
/* Lost hits are only estimated, so they are charged with a margin. */
#define MARGIN 1.25F
/* A band's ranks double for each 1/URGENCY of a generation's requests that it is owed. */
#define URGENCY 8.0F
#define DOUBLINGS_MAX 12.0F
/* A band with few requests is taken to have this many more, so that one eviction is no debt. */
#define REQUESTS_ASSUMED 4.0F
/* The share that the latest generation has in each running mean. */
#define NEWS 0.25F

/* What keys of one band and age class did in a generation. */
struct cohort {
    float hits;
    float lost; /* the hits that would have come if none had been evicted */
};

static struct {
    float lru_age; /* at which the LRU would evict */
    float requests[POLICY_BANDS];
    float doublings[POLICY_BANDS];
    float boost[POLICY_BANDS];
} accounts;

/* What an item takes in memcached: it has 43 bytes more of header, 12% of rounding, and a pointer.
 */
static float size_in_lru(float size) {
    return (size + 43) * 1.12F + 8;
}

/* Estimates what eviction has cost one kind of key. It follows the evicted keys as they would have
 * aged, and takes the share of them that `rates` says is asked for in each age class. Those are
 * added to the cohorts as lost hits. The memory that the kind's keys would take in an LRU that kept
 * them all is added to `lru_bytes`. */
static void follow_kind(const struct evidence *evidence, unsigned kind,
                        const float rates[POLICY_AGES], struct cohort cohorts[POLICY_AGES],
                        float lru_bytes[POLICY_AGES]) {
    float passing = 0; /* evicted keys that reach the age class in a generation */
    float size = 0;
    for (unsigned age = 0; age < POLICY_AGES; age++) {
        float evicted = (float)evidence->counts[TALLY_EVICTIONS][kind][age];
        float present = (float)evidence->census.items[kind][age] / evidence->coverage;
        cohorts[age].hits += (float)evidence->counts[TALLY_HITS][kind][age];
        if (passing + evicted + present == 0)
            continue;
        float width = (float)age_class_width(age);
        float absent = (passing + evicted / 2) * width / (1 + rates[age] * width / 2);
        float lost = MIN(absent * rates[age], passing + evicted);
        size = MAX(size, evidence_item_size(kind, age));
        cohorts[age].lost += lost;
        lru_bytes[age] += (present + absent) * size_in_lru(size);
        passing += evicted - lost;
    }
}

static float age_that_fills_lru(const float lru_bytes[POLICY_AGES]) {
    float room = (float)policy.memory;
    for (unsigned age = 0; age < POLICY_AGES; age++) {
        if (lru_bytes[age] > room)
            return (float)age_class_starts[age] +
                   (float)age_class_width(age) * room / lru_bytes[age];
        room -= lru_bytes[age];
    }
    return POLICY_STAMPS;
}

/* The share of an age class that the LRU keeps. */
static float kept_by_lru(unsigned age) {
    float beyond_start = accounts.lru_age - (float)age_class_starts[age];
    return CLAMP(beyond_start / (float)age_class_width(age), 0, 1);
}

static void settle(unsigned band, const struct cohort cohorts[POLICY_AGES], float evictions) {
    float owed = 0;
    float requests = evictions; /* in a steady state, a key is stored for each one that goes */
    for (unsigned age = 0; age < POLICY_AGES; age++) {
        owed += MARGIN * kept_by_lru(age) * cohorts[age].lost -
                (1 - kept_by_lru(age)) * cohorts[age].hits;
        requests += cohorts[age].hits;
    }
    accounts.requests[band] += NEWS * (requests + REQUESTS_ASSUMED - accounts.requests[band]);
    float more = URGENCY * (owed / accounts.requests[band] - ALLOWANCE);
    accounts.doublings[band] = CLAMP(accounts.doublings[band] + more, 0, DOUBLINGS_MAX);
    accounts.boost[band] = exp2f(accounts.doublings[band]);
}

void fairness_update(const struct evidence *evidence, const struct rates *rates) {
    struct cohort cohorts[POLICY_BANDS][POLICY_AGES] = {0};
    float lru_bytes[POLICY_AGES] = {0};
    float evictions[POLICY_BANDS] = {0};
    for (unsigned kind = 0; kind < POLICY_KINDS; kind++) {
        unsigned band = kind / POLICY_USES / 2;
        follow_kind(evidence, kind, rates->of[band][kind % POLICY_USES], cohorts[band], lru_bytes);
        for (unsigned age = 0; age < POLICY_AGES; age++)
            evictions[band] += (float)evidence->counts[TALLY_EVICTIONS][kind][age];
    }
    /* Averaged as a reciprocal, so that one generation without evictions does not outweigh many. */
    accounts.lru_age =
        1 / ((1 - NEWS) / accounts.lru_age + NEWS / MAX(age_that_fills_lru(lru_bytes), 1));
    for (unsigned band = 0; band < POLICY_BANDS; band++)
        settle(band, cohorts[band], evictions[band]);
}

float fairness_boost(unsigned band, unsigned age) {
    return accounts.doublings[band] > 0 && kept_by_lru(age) > 0 ? accounts.boost[band] : 1;
}

void fairness_init(void) {
    memset(&accounts, 0, sizeof accounts);
    accounts.lru_age = AGE_OLDEST;
}
