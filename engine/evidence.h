/* evidence.h: what the eviction policy learns from.
 *
 * The policy needs to know how likely a key is to be hit, given its kind and age class
 * (engine/history.h). That is the hits on such keys divided by the number of such keys. Each thread
 * counts hits and evictions in a tally of its own. The keys are counted by a census, which reads a
 * part of the table in each generation. A key counts as "waiting" for a hit while it has an item or
 * a ghost.
 *
 * Locks: the functions are called under the policy's lock, and may take a stripe. */
#pragma once

#include "engine/history.h"

enum tallied { TALLY_HITS, TALLY_GHOST_HITS, TALLY_EVICTIONS, TALLIED };

/* One thread's share of the counting. Ready for use when zeroed. */
struct policy_tally {
    /* Bytes of items that have yet to be reported to the clock of generations (policy.c). */
    size_t filled;        /* bytes that took new memory */
    size_t used;          /* bytes that were stored or read, `filled` included */
    size_t refund;        /* bytes that were filled, and freed again by compressing */
    size_t report_at;     /* the value of `used` at which to tell the clock */
    uint32_t reported_in; /* the generation of the last report */
    struct policy_tally *next;
    _Atomic uint32_t counts[TALLIED][POLICY_KINDS][POLICY_AGES];
};

/* The keys that were seen in some buckets. */
struct key_census {
    size_t buckets;
    uint32_t items[POLICY_KINDS][POLICY_AGES];
    uint32_t ghosts[POLICY_KINDS][POLICY_AGES];
};

/* What one generation showed. */
struct evidence {
    uint32_t counts[TALLIED][POLICY_KINDS][POLICY_AGES];
    struct key_census census;
    float coverage; /* the share of the table that the census saw */
};

void evidence_init(void);
void evidence_add_tally(struct policy_tally *tally);

/* Adds up one count over all tallies. The sums wrap, so only their differences have meaning. */
void evidence_sum(enum tallied what, uint32_t sums[POLICY_KINDS][POLICY_AGES]);

/* Fills in the counts with what has been tallied since the last call. */
void evidence_gather(struct evidence *evidence);

/* How many buckets the census has to cover in each generation. */
size_t evidence_census_quota(void);
/* Adds the next buckets of the table to a census. */
void evidence_take_census(struct key_census *census, size_t bucket_count);

/* The usual size of an item of this kind and age class. */
float evidence_item_size(unsigned kind, unsigned age);
