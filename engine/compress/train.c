#include "engine/compress/train.h"

#include <stdlib.h>

/* Bytes are compared in words of this length, which overlap, and chosen in segments. */
#define WORD sizeof(uint64_t)
#define SEGMENT 512
#define WORDS_IN_SEGMENT (SEGMENT - WORD + 1)
#define HASH_BITS 17

/* zstd's entropy tables are as good from this much as from all of the samples. */
#define BYTES_FOR_TABLES (256 * KB)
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

void samples_free(struct samples *samples) {
    buf_free(&samples->bytes);
    buf_free(&samples->lengths);
}

static struct word_count *count_of(struct word_count *counts, const char *at) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return &counts[word * 0x9e3779b97f4a7c15 >> (64 - HASH_BITS)];
}

/* Slides a window along the bytes, which are at least a segment. A segment scores what its distinct
 * words count in the samples. Those of the best then count no more, so that no other repeats it. */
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

/* Takes one segment from each equal part of the bytes. The first are the most useful, so they go
 * at the end of `out`, where a reference to them is shortest. */
static struct str choose_segments(struct word_count *counts, struct str bytes, char *out,
                                  size_t segments) {
    for (size_t i = 0; i + WORD <= bytes.len; i++) {
        struct word_count *count = count_of(counts, bytes.at + i);
        count->in_samples += count->in_samples < UINT16_MAX;
    }
    size_t part = bytes.len / segments;
    struct str chosen = {out + segments * SEGMENT, 0};
    for (size_t i = 0; i < segments; i++) {
        struct str segment = take_best_segment(counts, (struct str){bytes.at + i * part, part});
        chosen = (struct str){chosen.at - segment.len, chosen.len + segment.len};
        str_copy((char *)chosen.at, segment);
    }
    return chosen;
}

/* A view of the samples that begin within the first `bytes`. */
static struct samples first_samples(const struct samples *samples, size_t bytes) {
    struct samples first = *samples;
    size_t count = 0;
    for (first.bytes.len = 0; first.bytes.len < bytes && count < samples_count(samples); count++)
        first.bytes.len += samples_lengths(samples)[count];
    first.lengths.len = count * sizeof(size_t);
    return first;
}

bool train_codebook(struct codebook *book, const struct samples *samples, size_t size,
                    enum codec_level level) {
    size_t segments = MIN(size, samples->bytes.len) / SEGMENT;
    if (segments == 0)
        return false;
    struct word_count *counts = calloc((size_t)1 << HASH_BITS, sizeof *counts);
    char *room = malloc(segments * SEGMENT);
    struct str common = {0};
    if (counts && room)
        common = choose_segments(counts, buf_str(&samples->bytes), room, segments);
    free(counts);
    struct samples first = first_samples(samples, BYTES_FOR_TABLES);
    bool built = common.len > 0 && codebook_build(book, common, &first, level);
    free(room);
    return built;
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
