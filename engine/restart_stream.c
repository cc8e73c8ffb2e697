#include "engine/restart_stream.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "engine/restart_format.h"

#define DISCARD_STEP ((off_t)(2 * MB))

static void write_all(struct block_writer *writer, struct str bytes) {
    while (bytes.len > 0 && !writer->error) {
        ssize_t written = write(writer->fd, bytes.at, bytes.len);
        if (written < 0)
            writer->error = errno;
        else
            bytes = str_skip(bytes, (size_t)written);
    }
}

static void write_block(struct block_writer *writer) {
    struct str payload = buf_str(&writer->block);
    writer->checksum = XXH3_64bits_withSeed(payload.at, payload.len, writer->checksum);
    struct restart_block head = {htole32((uint32_t)payload.len), htole64(writer->checksum)};
    write_all(writer, (struct str){(const char *)&head, sizeof head});
    write_all(writer, payload);
    writer->block.len = 0;
}

void writer_put(struct block_writer *writer, struct str bytes) {
    while (bytes.len > 0 && !writer->error) {
        if (writer->block.len == RESTART_BLOCK_MAX)
            write_block(writer);
        size_t count = MIN(bytes.len, RESTART_BLOCK_MAX - writer->block.len);
        buf_put(&writer->block, (struct str){bytes.at, count});
        bytes = str_skip(bytes, count);
        if (writer->block.failed)
            writer->error = ENOMEM;
    }
}

int writer_finish(struct block_writer *writer) {
    write_block(writer);
    buf_free(&writer->block);
    return writer->error;
}

static bool fail(struct block_reader *reader, const char *fault) {
    reader->fault = fault;
    return false;
}

static bool read_all(struct block_reader *reader, char *to, size_t count) {
    while (count > 0) {
        ssize_t got = read(reader->fd, to, count);
        if (got <= 0)
            return fail(reader, got == 0 ? "cut short" : "unreadable");
        to += got;
        count -= (size_t)got;
    }
    return true;
}

/* On tmpfs the file is memory, which the cache now needs. Where holes cannot be made, the space
 * comes back on closing. */
static void discard_behind(struct block_reader *reader) {
    off_t end = lseek(reader->fd, 0, SEEK_CUR) / DISCARD_STEP * DISCARD_STEP;
    if (end <= reader->discarded)
        return;
    fallocate(reader->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, reader->discarded,
              end - reader->discarded);
    reader->discarded = end;
}

static bool read_block(struct block_reader *reader) {
    struct restart_block head;
    if (!read_all(reader, (char *)&head, sizeof head))
        return false;
    size_t length = le32toh(head.length);
    if (length == 0 || length > RESTART_BLOCK_MAX)
        return fail(reader, "damaged");
    char *payload = buf_reserve(&reader->bytes, length);
    if (!payload)
        return fail(reader, "too large for the memory that is left");
    if (!read_all(reader, payload, length))
        return false;
    reader->checksum = XXH3_64bits_withSeed(payload, length, reader->checksum);
    if (reader->checksum != le64toh(head.checksum))
        return fail(reader, "damaged");
    reader->bytes.len += length;
    if (reader->discard)
        discard_behind(reader);
    return true;
}

bool reader_need(struct block_reader *reader, size_t count) {
    if (likely(reader->ready.len >= count))
        return true;
    if (reader->bytes.len > 0)
        buf_consume(&reader->bytes, reader->bytes.len - reader->ready.len);
    while (!reader->fault && reader->bytes.len < count)
        read_block(reader);
    reader->ready = buf_str(&reader->bytes);
    return reader->ready.len >= count;
}

bool reader_skip(struct block_reader *reader, size_t count) {
    while (count > 0 && reader_need(reader, 1)) {
        size_t step = MIN(count, reader->ready.len);
        reader->ready = str_skip(reader->ready, step);
        count -= step;
    }
    return count == 0;
}

void reader_free(struct block_reader *reader) {
    buf_free(&reader->bytes);
}
