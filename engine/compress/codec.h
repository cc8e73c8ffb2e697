/* codec.h: compressing one value with a dictionary. The only part of the server that knows zstd.
 *
 * A compressed value is a zstd frame (RFC 8878) of one block, less the headers that would open it.
 * Those follow from its length, and would add a twentieth to a typical record.
 *
 * Threads: each uses a codec of its own. Any number may use one codebook at once. */
#pragma once

#include "base/buf.h"

/* The most that one zstd block holds. */
#define CODEC_VALUE_MAX (128 * KB)

/* The working memory for a longer value is up to a megabyte, so a thread does not keep it. */
#define CODEC_KEPT_MAX (16 * KB)

/* A dictionary, with the tables that zstd builds from it. */
struct codebook {
    struct buf content;
    struct ZSTD_CDict_s *for_compressing; /* NULL once it only serves to expand */
    struct ZSTD_DDict_s *for_expanding;
};

/* One thread's working memory, allocated on first use. Ready for use when zeroed. */
struct codec {
    struct ZSTD_CCtx_s *compressor;
    struct ZSTD_DCtx_s *expander;
    struct buf frame;
};

/* Values that lie end to end in `bytes`. */
struct samples {
    struct buf bytes;
    struct buf lengths; /* a size_t for each */
};

/* zstd's levels. The thorough one makes values about 7% smaller than the quick one, but its tables
 * take 0.45 MB against 0.1, and it is a sixth slower on short values. Higher ones take over twice
 * the time. */
enum codec_level { LEVEL_QUICK = 1, LEVEL_THOROUGH = 3 };

enum codec_status { CODEC_OK, CODEC_DAMAGED, CODEC_NO_MEMORY };

#ifdef HAVE_ZSTD

/* What to say of a dictionary that is CODEC_DAMAGED. */
#define CODEC_DAMAGE_TEXT "is damaged"

/* Makes a codebook from the content that an earlier one had. It only expands. */
enum codec_status codebook_load(struct codebook *book, struct str content);

/* Makes a codebook for values like the samples, in which they can refer to `common`. */
bool codebook_build(struct codebook *book, struct str common, const struct samples *samples,
                    enum codec_level level);

/* Frees the tables for compressing, which are most of its memory. */
void codebook_stop_compressing(struct codebook *book);
void codebook_free(struct codebook *book);
size_t codebook_memory(const struct codebook *book);

/* Returns the compressed bytes, which lie in `out`. They are empty if they would be more than
 * `most`, or if memory ran out. With a NULL codebook it uses no dictionary. */
struct str codec_compress(struct codec *codec, const struct codebook *book, struct str plain,
                          size_t most, struct buf *out);

/* Writes exactly `length` bytes to `out`, or fails. `out` may overlap `compressed`. */
enum codec_status codec_expand(struct codec *codec, const struct codebook *book,
                               struct str compressed, char *out, size_t length);

void codec_free(struct codec *codec);

#else

/* Without libzstd there is never a codebook, so no value is ever compressed. */
#define CODEC_DAMAGE_TEXT "needs a build with libzstd"
#define codebook_load(book, content) ((void)(book), (void)(content), CODEC_DAMAGED)
#define codebook_build(book, common, samples, level)                                               \
    ((void)(book), (void)(common), (void)(samples), (void)(level), false)
#define codebook_stop_compressing(book) ((void)(book))
#define codebook_free(book) ((void)(book))
#define codebook_memory(book) ((void)(book), (size_t)0)
#define codec_compress(codec, book, plain, most, out)                                              \
    ((void)(codec), (void)(book), (void)(plain), (void)(most), (void)(out), (struct str){0})
#define codec_expand(codec, book, compressed, out, length)                                         \
    ((void)(codec), (void)(book), (void)(compressed), (void)(out), (void)(length), CODEC_DAMAGED)
#define codec_free(codec) ((void)(codec))

#endif

/* Frees a buffer that a long value has made large. */
static inline void codec_trim(struct buf *buf) {
    if (buf->cap > 2 * CODEC_KEPT_MAX)
        buf_free(buf);
}

static inline size_t samples_count(const struct samples *samples) {
    return samples->lengths.len / sizeof(size_t);
}

static inline const size_t *samples_lengths(const struct samples *samples) {
    return (const size_t *)samples->lengths.data;
}
