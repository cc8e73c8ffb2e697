/* upload.h: the large value of a store, while it arrives.
 *
 * An upload keeps the value apart from the rest of the input, in one of two places. In the cache,
 * it is read straight into the item that will hold it, which spares a copy; but that item has its
 * full size from the start. In a buffer, it takes memory only as its bytes arrive.
 *
 *     UPLOAD_NONE -> UPLOAD_IN_CACHE -> (its client stalls) -> UPLOAD_IN_BUFFER -> UPLOAD_NONE
 *
 * Either of the middle states may be left out. An upload is ready for use when zeroed. */
#pragma once

#include <sys/uio.h>

#include "base/buf.h"
#include "cache.h"

/* A value up to this length stays in the input. */
#define UPLOAD_BYTES_MIN (16 * KB)

enum upload_state { UPLOAD_NONE, UPLOAD_IN_CACHE, UPLOAD_IN_BUFFER };

struct upload {
    enum upload_state state;
    size_t length, filled;
    struct cache_upload item;  /* UPLOAD_IN_CACHE */
    struct cache_value cursor; /* and the part of it that is not filled */
    struct buf buffer;         /* UPLOAD_IN_BUFFER; its `failed` says that memory ran out */
};

static inline size_t upload_missing(const struct upload *upload) {
    return upload->length - upload->filled;
}

/* Whether its buffer must be enlarged, with buf_resize(), before more bytes can be read. */
static inline bool upload_is_out_of_room(const struct upload *upload) {
    return upload->state == UPLOAD_IN_BUFFER && upload->buffer.len == upload->buffer.cap;
}

/* The memory that it holds in a buffer, or would need to move to one. */
static inline size_t upload_footprint(const struct upload *upload) {
    return upload->state == UPLOAD_IN_CACHE ? upload->length : upload->buffer.cap;
}

/* Begins the upload of the store's value, of which `arrived` is the start. It goes to the cache if
 * that is asked for and the cache allows it. */
void upload_begin(struct upload *upload, struct cache_ctx *ctx, const struct store_req *store,
                  struct str arrived, bool to_cache);

/* Lists up to `room` segments that the next bytes belong in, and returns how many. */
size_t upload_segments(const struct upload *upload, struct iovec *segments, size_t room);
/* Records that so many bytes were written there. */
void upload_advance(struct upload *upload, size_t count);

void upload_move_to_buffer(struct upload *upload, struct cache_ctx *ctx);

/* Points the store at the complete value. */
void upload_lend(struct upload *upload, struct store_req *store);

void upload_end(struct upload *upload, struct cache_ctx *ctx);
