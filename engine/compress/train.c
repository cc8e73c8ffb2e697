#include "engine/compress/train.h"

#include <stdlib.h>

/* Bytes are compared in words of this length, which overlap, and chosen in segments. */
#define WORD sizeof(uint64_t)
#define SEGMENT 512
#define WORDS_IN_SEGMENT (SEGMENT - WORD + 1)
#define HASH_BITS 16
#define COUNTED_PER_STEP (64 * KB)

#define BYTES_FOR_ESTIMATE CODEC_KEPT_MAX

struct word_count {
    uint16_t in_samples; /* 0 once a chosen segment has the word */
    uint16_t in_window;
};

void samples_add(struct samples *samples, struct str value) {
    if (!buf_reserve(&samples->bytes, value.len) ||
        !buf_reserve(&samples->lengths, sizeof value.len))
        return;
    buf_put(&samples->bytes, value);
    buf_put(&samples->lengths, (struct str){(const char *)&value.len, sizeof value.len});
}

void samples_cut(struct samples *samples, size_t bytes) {
    size_t count = 0;
    for (samples->bytes.len = 0; samples->bytes.len < bytes && count < samples_count(samples);
         count++)
        samples->bytes.len += samples_lengths(samples)[count];
    samples->lengths.len = count * sizeof(size_t);
    if (count > 0)
        buf_resize(&samples->bytes, samples->bytes.len);
}

void samples_free(struct samples *samples) {
    buf_free(&samples->bytes);
    buf_free(&samples->lengths);
}

static struct word_count *count_of(struct word_count *counts, const char *at) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return &counts[word * 0x9e3779b97f4a7c15 >> (64 - HASH_BITS)];
}

/* Returns the best segment of `bytes`, which are at least one segment long. A segment's score is
 * how often its distinct words occur in all the samples. The winner's words are then set to 0, so
 * that no later segment is chosen for the same words. */
static struct str take_best_segment(struct word_count *counts, struct str bytes) {
    size_t words = bytes.len - WORD + 1;
    uint64_t score = 0;
    uint64_t best_score = 0;
    size_t best = 0;
    for (size_t i = 0; i < words; i++) {
        struct word_count *entering = count_of(counts, bytes.at + i);
        score += entering->in_window++ == 0 ? entering->in_samples : 0;
        if (i + 1 < WORDS_IN_SEGMENT)
            continue;
        size_t start = i + 1 - WORDS_IN_SEGMENT;
        if (score > best_score) {
            best_score = score;
            best = start;
        }
        struct word_count *leaving = count_of(counts, bytes.at + start);
        score -= --leaving->in_window == 0 ? leaving->in_samples : 0;
    }
    for (size_t i = words + 1 - WORDS_IN_SEGMENT; i < words; i++)
        count_of(counts, bytes.at + i)->in_window = 0;
    for (size_t i = best; i < best + WORDS_IN_SEGMENT; i++)
        count_of(counts, bytes.at + i)->in_samples = 0;
    return (struct str){bytes.at + best, best_score > 0 ? SEGMENT : 0};
}

void selection_begin(struct selection *selection, const struct samples *samples, size_t size) {
    *selection = (struct selection){.segments = MIN(size, samples->bytes.len) / SEGMENT};
    if (selection->segments == 0)
        return;
    selection->counts = calloc((size_t)1 << HASH_BITS, sizeof *selection->counts);
    selection->room = malloc(selection->segments * SEGMENT);
    if (selection->counts && selection->room)
        selection->content.at = selection->room + selection->segments * SEGMENT;
    else
        selection_free(selection);
}

static void count_words(struct selection *selection, struct str bytes) {
    size_t end = MIN(selection->counted + COUNTED_PER_STEP, bytes.len);
    for (size_t i = selection->counted; i < MIN(end, bytes.len - WORD + 1); i++) {
        struct word_count *count = count_of(selection->counts, bytes.at + i);
        count->in_samples += count->in_samples < UINT16_MAX;
    }
    selection->counted = end;
}

/* One segment comes from each equal part of the bytes. The first are the most useful, so they go
 * at the end of the content, where a reference to them is shortest. */
static void choose_segment(struct selection *selection, struct str bytes) {
    size_t length = bytes.len / selection->segments;
    struct str part = {bytes.at + selection->segments_done++ * length, length};
    struct str segment = take_best_segment(selection->counts, part);
    struct str *content = &selection->content;
    *content = (struct str){content->at - segment.len, content->len + segment.len};
    str_copy((char *)content->at, segment);
}

bool selection_step(struct selection *selection, const struct samples *samples) {
    if (selection->segments_done == selection->segments) {
        free(selection->counts);
        selection->counts = NULL;
        return false;
    }
    if (selection->counted < samples->bytes.len)
        count_words(selection, buf_str(&samples->bytes));
    else
        choose_segment(selection, buf_str(&samples->bytes));
    return true;
}

void selection_free(struct selection *selection) {
    free(selection->counts);
    free(selection->room);
    *selection = (struct selection){0};
}

static size_t length_compressed(struct codec *codec, const struct codebook *book, struct str value,
                                struct buf *room) {
    size_t length = codec_compress(codec, book, value, value.len, room).len;
    return length > 0 ? length : value.len;
}

double train_judge(struct codec *codec, const struct codebook *book,
                   const struct samples *samples) {
    struct buf room = {0};
    struct str rest = buf_str(&samples->bytes);
    size_t left = 0;
    for (size_t i = 0; i < samples_count(samples); i++) {
        struct str value = {rest.at, samples_lengths(samples)[i]};
        left += length_compressed(codec, book, value, &room);
        rest = str_skip(rest, value.len);
    }
    buf_free(&room);
    return left > 0 ? (double)left / (double)samples->bytes.len : 1;
}

double train_estimate(struct codec *codec, const struct samples *samples) {
    struct buf room = {0};
    struct str start = buf_str(&samples->bytes);
    start.len = MIN(start.len, BYTES_FOR_ESTIMATE);
    size_t left = length_compressed(codec, NULL, start, &room);
    buf_free(&room);
    return left > 0 ? (double)left / (double)start.len : 1;
}
