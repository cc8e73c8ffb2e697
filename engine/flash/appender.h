/* appender.h: writes records (record.h) to flash, one after another in each page.
 *
 * A record is copied into one of a few write buffers, each of which stands for a run of addresses.
 * The appender's thread writes full buffers to the disk. A record has its address from the start,
 * and is read from its buffer until that has been written.
 *
 * There are two streams, each with its own open page: one for items that come from RAM, and one for
 * those that reclaim rescues from other pages.
 *
 * Threads: any. Locks: it has one, which may be taken under a stripe's. That lock is held only to
 * hand out addresses, so writers are slowed by the disk long before they contend for it. */
#pragma once

#include "engine/flash/pages.h"
#include "engine/flash/record.h"

enum write_stream { STREAM_NEW, STREAM_RESCUED, WRITE_STREAMS };

enum write_outcome {
    WRITE_RESERVED,
    WRITE_BUSY,    /* every buffer is in use, or no page is free: try again after some progress */
    WRITE_REFUSED, /* the record is too large, or the disk has failed or stalled */
};

/* Room for one record. */
struct write_room {
    char *bytes;
    struct record_place place;
    struct write_buffer *buffer;
};

struct appender_hooks {
    void (*on_page_wanted)(void); /* a page was taken, or none was free */
    void (*on_progress)(void);    /* a caller that got WRITE_BUSY may try again */
};

struct appender_totals {
    uint64_t new_bytes; /* reserved in STREAM_NEW */
    uint64_t pages_opened;
    unsigned buffers_queued;
};

bool appender_start(struct appender_hooks hooks);
/* What has not been written is lost. False if the disk hangs; see disk_thread_stop(). */
bool appender_stop(void);

/* The RAM that the buffers take. */
size_t appender_memory(void);

/* The free pages that STREAM_NEW leaves alone, so that reclaim has somewhere to put items. */
uint32_t appender_spare_pages(void);

/* Gives room for a record of `size` bytes, which the caller fills and then commits. It never blocks
 * for STREAM_NEW. STREAM_RESCUED waits for a buffer, and is never told WRITE_BUSY. */
enum write_outcome appender_reserve(enum write_stream stream, size_t size, struct write_room *room);

/* Call this promptly, once the record is in its room and the index points to it. */
void appender_commit(const struct write_room *room);

/* If the record at `place` is still in a buffer, copies at most `most` bytes of it to `out`. */
bool appender_copy(struct record_place place, char *out, size_t most);

/* Tells the appender that a page has been freed. */
void appender_page_freed(void);

/* Call it a few times a second. It queues the buffers that have stood idle, and wakes the stores
 * that have waited too long for a stalled disk. */
void appender_tick(void);

enum flush_depth { FLUSH_BUFFERS, FLUSH_AND_SYNC };

/* Returns once all that has been committed is written, or once the disk has hung. */
void appender_flush(enum flush_depth depth);

struct appender_totals appender_totals(void);
