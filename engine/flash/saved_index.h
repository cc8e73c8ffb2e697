/* saved_index.h: the flash tier's section of the warm restart file.
 *
 * The records stay where they are. What is saved is the index, the state of the pages, and the
 * secret of the hash, without which the fingerprints would mean nothing. The flash files are never
 * scanned: they still hold values that have been deleted, so after a crash the tier starts empty.
 *
 * Threads: call these while no other thread uses the cache. */
#pragma once

#include "engine/context.h"
#include "engine/restart_stream.h"

/* Puts all records on the disk, and writes the section without its tag. Reclaim must have
 * stopped. */
void flash_save(struct cache_ctx *ctx, struct block_writer *writer);

/* What happened while the server was down. */
struct flash_downtime {
    uint64_t set_back_ms; /* how far the wall clock is behind the time of saving */
    bool flushed;         /* a delayed flush_all has fallen due */
};

/* Reads the section, before any key has been hashed, and logs what came of it. It passes over one
 * that does not belong to these flash files. False if the stream has failed. */
bool flash_load(struct cache_ctx *ctx, struct block_reader *reader, struct flash_downtime downtime);
