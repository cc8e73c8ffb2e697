#include "engine/compress/compress.h"

#include "base/clock.h"
#include "base/log.h"

/* A value is kept compressed only if that saves 1/SAVING_SHARE_MIN of it, and SAVING_MIN bytes. */
#define SAVING_SHARE_MIN 8
#define SAVING_MIN 16

/* Reading the clock costs a twentieth of what expanding a short value does. So of values under
 * TIMED_ALWAYS_MIN only one in TIMED_SHARE is timed, and counts that many times. */
#define TIMED_ALWAYS_MIN (4 * KB)
#define TIMED_SHARE 8

_Static_assert(CODEC_VALUE_MAX < 1 << PACKING_LENGTH_BITS, "a packing holds the plain length");
_Static_assert(DICTIONARIES_MAX == 1 << PACKING_DICTIONARY_BITS, "and the dictionary's number");
_Static_assert(SAVING_MIN < COMPRESS_MIN, "the shortest value can save enough");

struct stopwatch {
    uint64_t began_ns;
    unsigned weight; /* 0 if it does not run */
};

static struct stopwatch stopwatch_start(struct cache_ctx *ctx, size_t length) {
    unsigned weight = 1;
    if (length < TIMED_ALWAYS_MIN)
        weight = context_random(ctx) % TIMED_SHARE == 0 ? TIMED_SHARE : 0;
    return (struct stopwatch){weight > 0 ? clock_ns() : 0, weight};
}

static uint64_t stopwatch_ns(struct stopwatch watch) {
    return watch.weight > 0 ? (clock_ns() - watch.began_ns) * watch.weight : 0;
}

struct packed_value compress_value(struct cache_ctx *ctx, struct kind_id kind, struct str plain,
                                   struct buf *room) {
    int number = plan_dictionary_for(kind);
    if (number == NO_DICTIONARY)
        return (struct packed_value){0};
    const struct codebook *book =
        dictionary_begin_compressing(ctx, (unsigned)number, kind.access_class);
    if (!book)
        return (struct packed_value){0};

    struct stopwatch watch = stopwatch_start(ctx, plain.len);
    size_t most = plain.len - MAX(plain.len / SAVING_SHARE_MIN, SAVING_MIN);
    struct packed_value value = {.bytes =
                                     codec_compress(&ctx->compress.codec, book, plain, most, room)};
    if (value.bytes.len > 0) {
        value.packing = packing_of(plain.len, (unsigned)number, kind.format);
        dictionary_hold(ctx, (unsigned)number);
    }
    dictionary_end_compressing(ctx);

    stat_inc(&ctx->stats, compressions);
    stat_add(&ctx->stats, compress_seconds, stopwatch_ns(watch));
    return value;
}

struct packed_value compress_copy_out(struct cache_ctx *ctx, const struct item *item,
                                      struct buf *room) {
    size_t length = item_value_length(item);
    room->len = 0;
    char *copy = buf_reserve(room, MAX(length, item_plain_length(item)));
    if (!copy)
        return (struct packed_value){0};
    item_copy_value(item, length, copy);
    uint32_t packing = item_packing(item);
    if (packing)
        dictionary_hold(ctx, packing_dictionary(packing));
    return (struct packed_value){packing, {copy, length}};
}

RARELY_RUN static void report_damage(struct cache_ctx *ctx) {
    static struct log_limit limit;
    stat_inc(&ctx->stats, decompress_errors);
    if (log_allowed(&limit))
        log_line("a compressed value is damaged, and its item is dropped");
}

enum codec_status compress_expand(struct cache_ctx *ctx, uint32_t packing, struct str stored,
                                  char *out) {
    struct stopwatch watch = stopwatch_start(ctx, packing_length(packing));
    const struct codebook *book = dictionary_codebook(packing_dictionary(packing));
    enum codec_status status =
        book ? codec_expand(&ctx->compress.codec, book, stored, out, packing_length(packing))
             : CODEC_DAMAGED;
    stat_inc(&ctx->stats, decompressions);
    stat_add(&ctx->stats, decompress_seconds, stopwatch_ns(watch));
    if (status == CODEC_DAMAGED)
        report_damage(ctx);
    return status;
}

enum codec_status compress_expand_copy(struct cache_ctx *ctx, struct packed_value *value,
                                       char *room) {
    if (!value->bytes.at)
        return CODEC_NO_MEMORY;
    if (!value->packing)
        return CODEC_OK;
    char *out = room ? room : (char *)value->bytes.at;
    enum codec_status status = compress_expand(ctx, value->packing, value->bytes, out);
    compress_release(ctx, *value);
    *value = (struct packed_value){.bytes = {out, packing_length(value->packing)}};
    return status;
}

static void free_packer(struct packer *packer) {
    buf_free(&packer->plain);
    buf_free(&packer->compressed);
}

void compress_free_state(struct compress_state *state) {
    codec_free(&state->codec);
    buf_free(&state->for_request);
    recent_free(&state->recent);
    free_packer(&state->backlog.packer);
    free_packer(&state->shrinking);
}
