/* train.h: making a dictionary from samples, and judging one against them.
 *
 * A dictionary is a collection of the stretches of bytes that the samples have most in common.
 * They are chosen by the method that zstd calls "cover". zstd's own trainer tries several settings
 * in turn, and so takes about ten times as long, and megabytes more, for the same result.
 *
 * Threads: any. The work comes in short steps, so a worker on the same core is not kept waiting. */
#pragma once

#include "engine/compress/codec.h"

void samples_add(struct samples *samples, struct str value);
/* Keeps those that begin within the first `bytes`, and frees the rest. */
void samples_cut(struct samples *samples, size_t bytes);
void samples_free(struct samples *samples);

/* The choice of a dictionary's content, while it is being made. */
struct selection {
    struct word_count *counts;
    size_t counted; /* bytes of the samples */
    char *room;
    size_t segments, segments_done;
    struct str content; /* lies in `room`, with the most useful part at its end */
};

/* Begins to choose up to `size` bytes of the samples, which must not change until that is done. */
void selection_begin(struct selection *selection, const struct samples *samples, size_t size);
/* Returns false once it is done. The content is empty if memory ran out. */
bool selection_step(struct selection *selection, const struct samples *samples);
void selection_free(struct selection *selection);

/* What is left of the samples when each is compressed, as a fraction of their length. */
double train_judge(struct codec *codec, const struct codebook *book, const struct samples *samples);

/* The same fraction for their first bytes taken as one value, with no dictionary. It is a quick
 * sign of whether training is worth a try. */
double train_estimate(struct codec *codec, const struct samples *samples);
