/* train.h: making a dictionary from samples, and judging one against them.
 *
 * A dictionary is a collection of the stretches of bytes that the samples have most in common.
 * They are chosen by the method that zstd calls "cover". zstd's own trainer tries several settings
 * in turn, and so takes about ten times as long, and megabytes more, for the same result.
 *
 * Threads: any. Training takes some ten milliseconds, so no worker does it. */
#pragma once

#include "engine/compress/codec.h"

void samples_add(struct samples *samples, struct str value);
void samples_free(struct samples *samples);

/* Makes a codebook with up to `size` bytes of the samples. */
bool train_codebook(struct codebook *book, const struct samples *samples, size_t size,
                    enum codec_level level);

/* What is left of the samples when each is compressed, as a fraction of their length. */
double train_judge(struct codec *codec, const struct codebook *book, const struct samples *samples);

/* The same fraction for their first bytes taken as one value, with no dictionary. It is a quick
 * sign of whether training is worth a try. */
double train_estimate(struct codec *codec, const struct samples *samples);
