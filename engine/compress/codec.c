#include "engine/compress/codec.h"

#include <zdict.h>
#include <zstd.h>

/* Room in a dictionary for its header and entropy tables. */
#define TABLES_MAX KB

/* The headers that we write: magic number (4 bytes), descriptor, window size, and the block's
 * header (3). */
#define HEADERS 9
#define DESCRIPTOR_AT 4
#define WINDOW_AT 5
#define BLOCK_HEADER 3
#define SINGLE_SEGMENT (1 << 5)
#define WINDOW_OF_128_KB (7 << 3)
#define LAST_BLOCK 1
#define COMPRESSED_BLOCK (2 << 1)

_Static_assert(CODEC_VALUE_MAX <= ZSTD_BLOCKSIZE_MAX, "a value must fit one block");

/* A descriptor of 0 says that the frame has no length, dictionary id or checksum. */
static void write_headers(char *out, size_t block_length) {
    uint32_t magic = htole32(ZSTD_MAGICNUMBER);
    uint32_t block = htole32((uint32_t)block_length << 3 | COMPRESSED_BLOCK | LAST_BLOCK);
    memcpy(out, &magic, sizeof magic);
    out[DESCRIPTOR_AT] = 0;
    out[WINDOW_AT] = WINDOW_OF_128_KB;
    memcpy(out + HEADERS - BLOCK_HEADER, &block, BLOCK_HEADER);
}

/* Returns the block of a frame that has just one, which is compressed; or else nothing. The frame's
 * descriptor gives the lengths of the optional fields before the block. write_headers() can stand
 * in for those, as any window that holds the whole value is as good as another. */
static struct str sole_block(struct str frame) {
    static const uint8_t id_bytes[] = {0, 1, 2, 4};
    static const uint8_t size_bytes[] = {0, 2, 4, 8};
    uint8_t descriptor = (uint8_t)frame.at[DESCRIPTOR_AT];
    /* A "single segment" has no window size. It has a content size, of at least one byte. */
    bool no_window = descriptor & SINGLE_SEGMENT;
    size_t size_length = MAX(size_bytes[descriptor >> 6], no_window);
    size_t headers = HEADERS - no_window + id_bytes[descriptor & 3] + size_length;
    if (frame.len <= headers)
        return (struct str){0};
    struct str block = str_skip(frame, headers);
    char usual[HEADERS];
    write_headers(usual, block.len);
    bool is_usual =
        memcmp(block.at - BLOCK_HEADER, usual + HEADERS - BLOCK_HEADER, BLOCK_HEADER) == 0;
    return is_usual ? block : (struct str){0};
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

/* Returns the frame's length, or an error code. */
static size_t write_frame(ZSTD_CCtx *compressor, const struct codebook *book, struct str plain,
                          char *out, size_t room) {
    if (!book)
        return ZSTD_compressCCtx(compressor, out, room, plain.at, plain.len, ZSTD_CLEVEL_DEFAULT);
    return ZSTD_compress_usingCDict(compressor, out, room, plain.at, plain.len,
                                    book->for_compressing);
}

struct str codec_compress(struct codec *codec, const struct codebook *book, struct str plain,
                          size_t most, struct buf *out) {
    CHECK(plain.len <= CODEC_VALUE_MAX);
    bool keeps = plain.len <= CODEC_KEPT_MAX;
    if (keeps && !codec->compressor)
        codec->compressor = ZSTD_createCCtx();
    ZSTD_CCtx *compressor = keeps ? codec->compressor : ZSTD_createCCtx();
    size_t room = ZSTD_compressBound(plain.len);
    char *frame = buf_reserve(out, room);
    size_t length = compressor && frame ? write_frame(compressor, book, plain, frame, room) : 0;
    if (!keeps)
        ZSTD_freeCCtx(compressor);
    if (ZSTD_isError(length) || length <= HEADERS)
        return (struct str){0};
    struct str block = sole_block((struct str){frame, length});
    return block.len <= most ? block : (struct str){0};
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
