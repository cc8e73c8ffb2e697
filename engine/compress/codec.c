#include "engine/compress/codec.h"

#include <zdict.h>
#include <zstd.h>

/* Room in a dictionary for its header and entropy tables. */
#define TABLES_MAX KB

/* The headers: magic number (4 bytes), descriptor, window size, and the block's header (3). */
#define HEADERS 9
#define WINDOW_AT 5
#define WINDOW_OF_128_KB (7 << 3)
#define LAST_BLOCK 1
#define COMPRESSED_BLOCK (2 << 1)

_Static_assert(CODEC_VALUE_MAX <= ZSTD_BLOCKSIZE_MAX, "a value must fit one block");

/* A descriptor of 0 says that the frame has no length, dictionary id or checksum. */
static void write_headers(char *out, size_t block_length) {
    uint32_t magic = htole32(ZSTD_MAGICNUMBER);
    uint32_t block = htole32((uint32_t)block_length << 3 | COMPRESSED_BLOCK | LAST_BLOCK);
    memcpy(out, &magic, sizeof magic);
    out[WINDOW_AT - 1] = 0;
    out[WINDOW_AT] = WINDOW_OF_128_KB;
    memcpy(out + WINDOW_AT + 1, &block, HEADERS - WINDOW_AT - 1);
}

/* Whether write_headers() can stand in for this frame's own. Any window that holds the whole
 * value is as good as another. */
static bool has_usual_headers(const char *frame, size_t block_length) {
    char usual[HEADERS];
    write_headers(usual, block_length);
    usual[WINDOW_AT] = frame[WINDOW_AT];
    return memcmp(frame, usual, HEADERS) == 0;
}

/* Codebooks */

enum codec_status codebook_load(struct codebook *book, struct str content) {
    *book = (struct codebook){0};
    if (ZDICT_isError(ZDICT_getDictHeaderSize(content.at, content.len)))
        return CODEC_DAMAGED;
    book->for_expanding = ZSTD_createDDict(content.at, content.len);
    if (!book->for_expanding || !buf_resize(&book->content, content.len)) {
        codebook_free(book);
        return CODEC_NO_MEMORY;
    }
    buf_put(&book->content, content);
    return CODEC_OK;
}

bool codebook_build(struct codebook *book, struct str common, const struct samples *samples,
                    enum codec_level level) {
    struct buf content = {0};
    *book = (struct codebook){0};
    if (!buf_resize(&content, common.len + TABLES_MAX))
        return false;
    content.len = ZDICT_finalizeDictionary(content.data, content.cap, common.at, common.len,
                                           samples->bytes.data, samples_lengths(samples),
                                           (unsigned)samples_count(samples),
                                           (ZDICT_params_t){.compressionLevel = level});
    if (!ZDICT_isError(content.len) && codebook_load(book, buf_str(&content)) == CODEC_OK)
        book->for_compressing = ZSTD_createCDict(content.data, content.len, level);
    buf_free(&content);
    if (!book->for_compressing)
        codebook_free(book);
    return book->for_compressing != NULL;
}

void codebook_stop_compressing(struct codebook *book) {
    ZSTD_freeCDict(book->for_compressing);
    book->for_compressing = NULL;
}

void codebook_free(struct codebook *book) {
    codebook_stop_compressing(book);
    ZSTD_freeDDict(book->for_expanding);
    book->for_expanding = NULL;
    buf_free(&book->content);
}

size_t codebook_memory(const struct codebook *book) {
    return book->content.cap + ZSTD_sizeof_CDict(book->for_compressing) +
           ZSTD_sizeof_DDict(book->for_expanding);
}

/* Values */

static ZSTD_CCtx *new_compressor(void) {
    ZSTD_CCtx *compressor = ZSTD_createCCtx();
    if (compressor) {
        ZSTD_CCtx_setParameter(compressor, ZSTD_c_contentSizeFlag, 0);
        ZSTD_CCtx_setParameter(compressor, ZSTD_c_dictIDFlag, 0);
    }
    return compressor;
}

/* Returns the frame's length, or an error code. */
static size_t write_frame(ZSTD_CCtx *compressor, const struct codebook *book, struct str plain,
                          char *out, size_t room) {
    /* After a failure, zstd takes no other dictionary until it is reset. */
    ZSTD_CCtx_reset(compressor, ZSTD_reset_session_only);
    size_t status = ZSTD_CCtx_refCDict(compressor, book ? book->for_compressing : NULL);
    return ZSTD_isError(status) ? status
                                : ZSTD_compress2(compressor, out, room, plain.at, plain.len);
}

struct str codec_compress(struct codec *codec, const struct codebook *book, struct str plain,
                          size_t most, struct buf *out) {
    CHECK(plain.len <= CODEC_VALUE_MAX);
    bool keeps = plain.len <= CODEC_KEPT_MAX;
    if (keeps && !codec->compressor)
        codec->compressor = new_compressor();
    ZSTD_CCtx *compressor = keeps ? codec->compressor : new_compressor();
    size_t room = ZSTD_compressBound(plain.len);
    char *frame = buf_reserve(out, room);
    size_t length = compressor && frame ? write_frame(compressor, book, plain, frame, room) : 0;
    if (!keeps)
        ZSTD_freeCCtx(compressor);
    if (ZSTD_isError(length) || length <= HEADERS || length - HEADERS > most ||
        !has_usual_headers(frame, length - HEADERS))
        return (struct str){0};
    return (struct str){frame + HEADERS, length - HEADERS};
}

enum codec_status codec_expand(struct codec *codec, const struct codebook *book,
                               struct str compressed, char *out, size_t length) {
    if (compressed.len > CODEC_VALUE_MAX)
        return CODEC_DAMAGED;
    if (!codec->expander)
        codec->expander = ZSTD_createDCtx();
    char *frame = buf_reserve(&codec->frame, HEADERS + compressed.len);
    if (!codec->expander || !frame)
        return CODEC_NO_MEMORY;
    write_headers(frame, compressed.len);
    str_copy(frame + HEADERS, compressed);
    size_t written = ZSTD_decompress_usingDDict(codec->expander, out, length, frame,
                                                HEADERS + compressed.len, book->for_expanding);
    codec_trim(&codec->frame);
    return written == length ? CODEC_OK : CODEC_DAMAGED;
}

void codec_free(struct codec *codec) {
    ZSTD_freeCCtx(codec->compressor);
    ZSTD_freeDCtx(codec->expander);
    buf_free(&codec->frame);
    *codec = (struct codec){0};
}
