#include "upload.h"

/* Moves the cursor on by `count` bytes, and copies them from `source` unless that is NULL. */
static void advance_cursor(struct cache_value *cursor, const char *source, size_t count) {
    for (size_t done = 0, step; done < count; done += step) {
        if (cursor->segment.len == 0)
            cache_value_next(cursor);
        step = MIN(count - done, cursor->segment.len);
        if (source)
            memcpy((char *)cursor->segment.at, source + done, step);
        cursor->segment = str_skip(cursor->segment, step);
    }
}

void upload_begin(struct upload *upload, struct cache_ctx *ctx, const struct store_req *store,
                  struct str arrived, bool to_cache) {
    upload->length = store->value.len;
    upload->filled = arrived.len;
    if (to_cache && cache_upload_begin(ctx, store, &upload->item)) {
        upload->state = UPLOAD_IN_CACHE;
        upload->cursor = cache_upload_value(&upload->item);
        advance_cursor(&upload->cursor, arrived.at, arrived.len);
    } else {
        upload->state = UPLOAD_IN_BUFFER;
        buf_put(&upload->buffer, arrived);
    }
}

size_t upload_segments(const struct upload *upload, struct iovec *segments, size_t room) {
    if (upload->state == UPLOAD_IN_BUFFER) {
        const struct buf *buffer = &upload->buffer;
        size_t free = MIN(buffer->cap, upload->length) - buffer->len;
        if (free > 0)
            segments[0] = (struct iovec){buffer->data + buffer->len, free};
        return free > 0;
    }
    size_t count = 0;
    for (struct cache_value rest = upload->cursor; rest.segment.at && count < room;
         cache_value_next(&rest)) {
        if (rest.segment.len > 0)
            segments[count++] = (struct iovec){(char *)rest.segment.at, rest.segment.len};
    }
    return count;
}

void upload_advance(struct upload *upload, size_t count) {
    upload->filled += count;
    if (upload->state == UPLOAD_IN_BUFFER)
        upload->buffer.len += count;
    else
        advance_cursor(&upload->cursor, NULL, count);
}

void upload_move_to_buffer(struct upload *upload, struct cache_ctx *ctx) {
    struct buf *buffer = &upload->buffer;
    struct cache_value value = cache_upload_value(&upload->item);
    buf_reserve(buffer, upload->filled);
    for (; buffer->len < upload->filled && !buffer->failed; cache_value_next(&value)) {
        value.segment.len = MIN(value.segment.len, upload->filled - buffer->len);
        buf_put(buffer, value.segment);
    }
    cache_upload_end(ctx, &upload->item);
    upload->state = UPLOAD_IN_BUFFER;
}

void upload_lend(struct upload *upload, struct store_req *store) {
    CHECK(upload->filled == upload->length && store->value.len == upload->length);
    store->value.at = upload->buffer.data;
    store->upload = upload->state == UPLOAD_IN_CACHE ? &upload->item : NULL;
}

void upload_end(struct upload *upload, struct cache_ctx *ctx) {
    if (upload->state == UPLOAD_IN_CACHE)
        cache_upload_end(ctx, &upload->item);
    buf_free(&upload->buffer);
    *upload = (struct upload){0};
}
