/* batch.h: bringing the copies of some keys up to date with one source.
 *
 * A batch holds keys only. Values are read when it runs, so running a key twice, late or without
 * need is harmless. It reads the source, then each target, and writes where they differ:
 *
 *     on the target       the source has the item       the source has none
 *     nothing             add, if the guard allows      -
 *     a copy              replace, by CAS               delete, by CAS
 *     a client's item     -                             delete by CAS, if a client removed it
 *
 * A job has a batch for each source and cause. */
#pragma once

#include "tools/mcctl/job.h"

#define BATCH_KEYS 1024

/* Why a key is in a batch, which says what it means if the source lacks the item. */
enum batch_cause {
    CAUSE_PASS,    /* it was listed; if it is missing, it may have expired or never been there */
    CAUSE_CHANGE,  /* a client has just acted on it */
    CAUSE_DELETE,  /* a client has just deleted it, though it may have been stored again since */
    CAUSE_RECHECK, /* it was there at the last pass; only its absence is of interest */
    CAUSE_RETIRE,  /* no target is involved: the original is to be marked as retired */
    CAUSES,
};

/* Copies the key. Runs the batch when that fills it. */
void batch_add(struct job *job, struct node *source, enum batch_cause cause, struct str key,
               struct route route);

/* Runs every batch, and leaves no reply outstanding on any node. While a source or a target is
 * down, its keys are dropped. */
void batches_run(struct job *job);
void batches_free(struct job *job);

/* Deletes the key on a target if the item there is a copy. */
void batch_withdraw(struct job *job, struct node *target, struct str key);
