/* restart_stream.h: a stream of bytes, kept in a file as a chain of checksummed blocks.
 * Both ends start at the descriptor's offset, and do not own it. */
#pragma once

#include <sys/types.h>

#include "base/buf.h"

/* Ready for use when zeroed but for `fd`. After a failure it drops what it is given. */
struct block_writer {
    int fd;
    int error; /* the first errno */
    uint64_t checksum;
    struct buf block;
};

void writer_put(struct block_writer *writer, struct str bytes);

/* Writes a variable as it lies in memory. */
#define WRITER_PUT(writer, object)                                                                 \
    writer_put(writer, (struct str){(const char *)&(object), sizeof(object)})

/* Writes the last block and frees the buffer. Returns 0, or the errno of the first failure. */
int writer_finish(struct block_writer *writer);

/* Ready for use when zeroed but for `fd` and `discard`. */
struct block_reader {
    int fd;
    bool discard;      /* give the file's space back once it has been read */
    const char *fault; /* why the stream ended too soon */
    struct str ready;  /* checked and not yet used; the caller moves it on */
    uint64_t checksum;
    off_t discarded;
    struct buf bytes;
};

/* Reads until `ready` has at least `count` bytes. If it has fewer now, they move in memory, so
 * pointers into them become invalid. False if the stream ends first. */
bool reader_need(struct block_reader *reader, size_t count);

/* Passes over any number of bytes, without holding them all. */
bool reader_skip(struct block_reader *reader, size_t count);

void reader_free(struct block_reader *reader);
