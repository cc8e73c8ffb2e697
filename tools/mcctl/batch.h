/* batch.h: bringing the copies of some keys up to date with one source.
 *
 * A batch holds keys only. Values are read when it runs, so running a key twice, late or without
 * need is harmless. It reads the source, then each target, and writes where they differ:
 *
 *     on the target       the source has the item       the source has none
 *     nothing             add, if the guard allows      -
 *     a copy              replace, by CAS               delete, by CAS
 *     a client's item     -                             -
 */
#pragma once

#include "tools/mcctl/job.h"

#define BATCH_KEYS 1024

/* Why the keys are in the batch. A change is proof that an item has gone. Its absence in a pass is
 * not, for a copy that follows another source or none. */
enum batch_cause { CAUSE_PASS, CAUSE_CHANGE };

struct batch;

struct batch *batch_new(struct job *job, struct node *source, enum batch_cause cause);
void batch_free(struct batch *batch);

/* Copies the key. Runs the batch when that fills it. */
void batch_add(struct batch *batch, struct str key, struct route route);

/* Leaves the batch empty, and no reply outstanding on any node. */
void batch_run(struct batch *batch);

/* Deletes the key on a target if the item there is a copy. */
void batch_withdraw(struct job *job, struct node *target, struct str key);
