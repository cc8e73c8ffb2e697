/* demand.h: the learner's record of each kind of value: how much of it is stored, whether keeping
 * more of it would bring hits, and how well its dictionary does. It is built from the workers'
 * notes, and the plan follows from it.
 *
 * Threads: the learner alone. */
#pragma once

#include "engine/compress/kind.h"

/* Amounts are bytes of traffic. */
struct kind {
    struct kind_id id;
    bool separate;  /* false for a prefix that still counts with the kind that has none */
    int dictionary; /* or NO_DICTIONARY */

    /* These fade as new keys are stored. */
    double stored, wanted;
    double wanted_notes;
    /* Its traffic. A new kind replaces the one with the lowest rank. 0 for an unused record. */
    double rank;

    /* How well its dictionary does, as compressed size divided by plain size: what to expect, and
     * the sum and number of the notes since the last review. */
    double expected_left;
    double left_sum;
    unsigned left_notes;
    bool has_done_well; /* in a review since the last trial */

    double since_trial, between_trials;
};

/* Forgets everything. */
void demand_reset(void);

void demand_read_notes(void);

/* The record that values of this kind count under, or NULL. */
struct kind *demand_find(struct kind_id id);

/* A kind for which it is time to try a new dictionary, or NULL. */
struct kind *demand_next_trial(void);

/* Ends a trial. The kind goes on with this dictionary, which leaves this fraction of its values. */
void demand_end_trial(struct kind *kind, int dictionary, double left);

/* Publishes the plan. Returns a bit for each dictionary that a kind has. */
uint64_t demand_publish(void);
