#include "engine/flash/appender.h"

#include <errno.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/region.h"
#include "base/settings.h"
#include "engine/flash/disk_thread.h"

#define BUFFERS 4
/* The buffers together take at most 1/MEMORY_SHARE of -m. */
#define MEMORY_SHARE 8
/* A tier with fewer pages than this cannot afford to keep one spare for reclaim. */
#define PAGES_FOR_A_SPARE 8

/* How long stores wait for a disk that makes no progress, before items are evicted instead. */
#define STALL_MS 1000
/* How long the disk is left alone after a write has failed. */
#define FAILURE_PAUSE_MS 1000
/* A buffer that is not full is written once nothing has been added to it for this long. */
#define IDLE_MS 1000
/* How long the thread sleeps at a time while others finish copying into or out of a buffer. */
#define COPY_NAP_US 50

enum buffer_state { BUFFER_FREE, BUFFER_FILLING, BUFFER_QUEUED };

struct write_buffer {
    struct region memory;
    enum buffer_state state;
    struct record_place place; /* of its first byte */
    size_t used;
    uint64_t turn; /* buffers are written in the order in which they were queued */
    /* Threads that are copying into it, and out of it. They do that without the lock. */
    _Atomic unsigned fillers, readers;
};

struct stream {
    struct write_buffer *buffer; /* the one that is being filled, or NULL */
    uint32_t page;               /* the open one, or NO_PAGE */
    uint64_t next;               /* the address of its next record */
    uint64_t next_at_last_tick, idle_since_ms;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t buffer_queued = PTHREAD_COND_INITIALIZER;
static pthread_cond_t buffer_freed = PTHREAD_COND_INITIALIZER;

static struct {
    struct write_buffer buffers[BUFFERS];
    struct stream streams[WRITE_STREAMS];
    /* A buffer is queued once it has this many bytes. One record alone may be larger. */
    size_t buffer_size;
    size_t record_max;
    struct appender_hooks hooks;
    struct appender_totals totals;
    uint64_t last_turn;
    uint64_t busy_since_ms; /* since when STREAM_NEW has got only WRITE_BUSY, or 0 */
    uint64_t paused_until_ms;
    bool out_of_pages; /* STREAM_NEW found no free page, and none has been freed since */
    bool sync_wanted;  /* the thread is to sync the files once no buffer is queued */
    struct disk_thread thread;
} appender;

#define FOR_EACH_BUFFER(name)                                                                      \
    for (struct write_buffer * (name) = appender.buffers; (name) < appender.buffers + BUFFERS;     \
         (name)++)
#define FOR_EACH_STREAM(name)                                                                      \
    for (struct stream * (name) = appender.streams; (name) < appender.streams + WRITE_STREAMS;     \
         (name)++)

size_t appender_memory(void) {
    return BUFFERS * appender.buffer_size;
}

uint32_t appender_spare_pages(void) {
    return device.page_count >= PAGES_FOR_A_SPARE;
}

/* Filling buffers, under the lock */

static void queue_buffer(struct stream *stream) {
    if (!stream->buffer)
        return;
    stream->buffer->state = BUFFER_QUEUED;
    stream->buffer->turn = ++appender.last_turn;
    stream->buffer = NULL;
    stream->next = roundup(stream->next, FLASH_BLOCK);
    appender.totals.buffers_queued++;
    pthread_cond_signal(&buffer_queued);
}

static void close_page(struct stream *stream) {
    queue_buffer(stream);
    if (stream->page != NO_PAGE)
        flash_pages[stream->page].state = PAGE_FULL;
    stream->page = NO_PAGE;
}

static uint64_t page_end(const struct stream *stream) {
    return (stream->page + 1) * device.page_size;
}

static bool fits_in_page(const struct stream *stream, size_t size) {
    return stream->page != NO_PAGE && stream->next + size <= page_end(stream);
}

static bool open_page(enum write_stream which) {
    struct stream *stream = &appender.streams[which];
    if (stream->page != NO_PAGE)
        flash_pages[stream->page].unusable = (uint32_t)(page_end(stream) - stream->next);
    close_page(stream);
    if (which == STREAM_NEW && appender.out_of_pages)
        return false;
    stream->page = pages_take(which == STREAM_NEW ? appender_spare_pages() : 0);
    appender.hooks.on_page_wanted();
    if (stream->page == NO_PAGE) {
        appender.out_of_pages |= which == STREAM_NEW;
        return false;
    }
    stream->next = device_page_start(stream->page);
    appender.totals.pages_opened++;
    return true;
}

/* A buffer grows to hold a large record. So a free buffer is given out only while the bytes in the
 * others are within the memory that was set aside for all of them. */
static struct write_buffer *find_free_buffer(void) {
    struct write_buffer *found = NULL;
    size_t in_use = 0;
    FOR_EACH_BUFFER (buffer) {
        if (buffer->state != BUFFER_FREE)
            in_use += buffer->used;
        else if (!found)
            found = buffer;
    }
    return in_use < appender_memory() || appender.totals.buffers_queued == 0 ? found : NULL;
}

static bool open_buffer(struct stream *stream) {
    struct write_buffer *buffer = find_free_buffer();
    if (!buffer)
        return false;
    struct flash_page *page = &flash_pages[stream->page];
    page->unwritten++;
    buffer->state = BUFFER_FILLING;
    buffer->place = (struct record_place){stream->next, page->salt};
    buffer->used = 0;
    stream->buffer = buffer;
    return true;
}

enum room_status { ROOM_TAKEN, ROOM_LACKS_PAGE, ROOM_LACKS_BUFFER };

static enum room_status take_room(enum write_stream which, size_t size, struct write_room *room) {
    struct stream *stream = &appender.streams[which];
    if (stream->buffer && stream->buffer->used + size > appender.buffer_size)
        queue_buffer(stream);
    if (!fits_in_page(stream, size) && !open_page(which))
        return ROOM_LACKS_PAGE;
    if (!stream->buffer && !open_buffer(stream))
        return ROOM_LACKS_BUFFER;
    struct write_buffer *buffer = stream->buffer;
    *room = (struct write_room){
        buffer->memory.start + buffer->used, {stream->next, buffer->place.salt}, buffer};
    buffer->fillers++;
    buffer->used += size;
    stream->next += size;
    if (buffer->used >= appender.buffer_size)
        queue_buffer(stream);
    return ROOM_TAKEN;
}

static bool is_paused(void) {
    if (appender.paused_until_ms != 0 && clock_ms() >= appender.paused_until_ms)
        appender.paused_until_ms = 0;
    return appender.paused_until_ms != 0;
}

static enum write_outcome reserve_new(size_t size, struct write_room *room) {
    static struct log_limit limit;
    if (take_room(STREAM_NEW, size, room) == ROOM_TAKEN) {
        appender.totals.new_bytes += size;
        return WRITE_RESERVED;
    }
    uint64_t now = clock_ms();
    if (appender.busy_since_ms == 0)
        appender.busy_since_ms = now;
    if (now < appender.busy_since_ms + STALL_MS)
        return WRITE_BUSY;
    if (log_allowed(&limit))
        log_line("flash has taken no writes for a second: stores no longer wait for it");
    return WRITE_REFUSED;
}

static enum write_outcome reserve_rescued(size_t size, struct write_room *room) {
    enum room_status status;
    while ((status = take_room(STREAM_RESCUED, size, room)) == ROOM_LACKS_BUFFER)
        pthread_cond_wait(&buffer_freed, &lock);
    return status == ROOM_TAKEN ? WRITE_RESERVED : WRITE_REFUSED;
}

enum write_outcome appender_reserve(enum write_stream stream, size_t size,
                                    struct write_room *room) {
    size_t padded = roundup(size, (size_t)1 << device.unit_shift);
    if (padded > appender.record_max)
        return WRITE_REFUSED;
    enum write_outcome outcome = WRITE_REFUSED;
    pthread_mutex_lock(&lock);
    if (!is_paused())
        outcome = stream == STREAM_NEW ? reserve_new(padded, room) : reserve_rescued(padded, room);
    pthread_mutex_unlock(&lock);
    if (outcome == WRITE_RESERVED)
        memset(room->bytes + size, 0, padded - size);
    return outcome;
}

void appender_commit(const struct write_room *room) {
    room->buffer->fillers--;
}

bool appender_copy(struct record_place place, char *out, size_t most) {
    if (page_at(place.address)->unwritten == 0)
        return false;
    struct write_buffer *found = NULL;
    pthread_mutex_lock(&lock);
    FOR_EACH_BUFFER (buffer) {
        if (buffer->state != BUFFER_FREE && buffer->place.salt == place.salt &&
            place.address - buffer->place.address < buffer->used)
            found = buffer;
    }
    if (found)
        found->readers++;
    pthread_mutex_unlock(&lock);
    if (!found)
        return false;
    const char *record = found->memory.start + (place.address - found->place.address);
    memcpy(out, record, MIN(most, record_size_at(record)));
    found->readers--;
    return true;
}

/* Progress */

/* Unlocks, and wakes the threads that got WRITE_BUSY. */
static void unlock_after_progress(void) {
    bool awaited = appender.busy_since_ms != 0;
    appender.busy_since_ms = 0;
    pthread_mutex_unlock(&lock);
    if (awaited)
        appender.hooks.on_progress();
}

void appender_page_freed(void) {
    pthread_mutex_lock(&lock);
    appender.out_of_pages = false;
    unlock_after_progress();
}

void appender_tick(void) {
    uint64_t now = clock_ms();
    pthread_mutex_lock(&lock);
    FOR_EACH_STREAM (stream) {
        if (stream->next != stream->next_at_last_tick)
            stream->idle_since_ms = now;
        else if (now >= stream->idle_since_ms + IDLE_MS)
            queue_buffer(stream);
        stream->next_at_last_tick = stream->next;
    }
    appender.out_of_pages = false; /* a page that was resting may be usable again */
    bool stalled = appender.busy_since_ms != 0 && now >= appender.busy_since_ms + STALL_MS;
    pthread_mutex_unlock(&lock);
    if (stalled)
        appender.hooks.on_progress();
}

static bool is_flushed(void *unused) {
    (void)unused;
    pthread_mutex_lock(&lock);
    bool flushed = appender.totals.buffers_queued == 0 && !appender.sync_wanted;
    pthread_mutex_unlock(&lock);
    return flushed;
}

void appender_flush(enum flush_depth depth) {
    pthread_mutex_lock(&lock);
    FOR_EACH_STREAM (stream)
        queue_buffer(stream);
    appender.sync_wanted = depth == FLUSH_AND_SYNC;
    pthread_cond_signal(&buffer_queued);
    pthread_mutex_unlock(&lock);
    disk_await(is_flushed, NULL);
}

struct appender_totals appender_totals(void) {
    pthread_mutex_lock(&lock);
    struct appender_totals totals = appender.totals;
    pthread_mutex_unlock(&lock);
    return totals;
}

/* The thread */

static struct write_buffer *next_to_write(void) {
    struct write_buffer *next = NULL;
    FOR_EACH_BUFFER (buffer) {
        if (buffer->state == BUFFER_QUEUED && (!next || buffer->turn < next->turn))
            next = buffer;
    }
    return next;
}

static int write_out(struct write_buffer *buffer) {
    while (buffer->fillers > 0)
        usleep(COPY_NAP_US);
    size_t length = roundup(buffer->used, FLASH_BLOCK);
    memset(buffer->memory.start + buffer->used, 0, length - buffer->used);
    return device_write(buffer->place.address, buffer->memory.start, length);
}

/* After a failed write. The index still points to the lost records, but they will fail their
 * checksums when they are read, and so be misses. */
static void note_failure(uint32_t page, int error) {
    appender.paused_until_ms = clock_ms() + FAILURE_PAUSE_MS;
    if (error == ENOSPC || error == EDQUOT || error == EFBIG)
        pages_rest_from(page);
    FOR_EACH_STREAM (stream) {
        if (stream->page == page)
            close_page(stream);
    }
}

/* Frees a buffer that has been written. It is called under the lock, and gives that up while
 * threads are still copying from the buffer. */
static void recycle(struct write_buffer *buffer) {
    size_t excess = buffer->used - MIN(buffer->used, appender.buffer_size);
    buffer->used = 0; /* no more readers find it */
    pthread_mutex_unlock(&lock);
    while (buffer->readers > 0)
        usleep(COPY_NAP_US);
    if (excess > 0)
        region_release(&buffer->memory, appender.buffer_size, roundup(excess, FLASH_BLOCK));
    pthread_mutex_lock(&lock);
    page_at(buffer->place.address)->unwritten--;
    buffer->state = BUFFER_FREE;
    appender.totals.buffers_queued--;
    pthread_cond_broadcast(&buffer_freed);
}

/* The next two are called under the lock, and give it up while they wait for the disk. */

static void write_and_recycle(struct write_buffer *buffer) {
    pthread_mutex_unlock(&lock);
    int error = write_out(buffer);
    pthread_mutex_lock(&lock);
    if (error)
        note_failure(device_page_of(buffer->place.address), error);
    recycle(buffer);
    if (appender.out_of_pages) /* reclaim may have been waiting for this page to be written */
        appender.hooks.on_page_wanted();
    unlock_after_progress();
    pthread_mutex_lock(&lock);
}

static void sync_files(void) {
    pthread_mutex_unlock(&lock);
    device_sync();
    pthread_mutex_lock(&lock);
    appender.sync_wanted = false;
}

static void *run_appender(void *unused) {
    pthread_mutex_lock(&lock);
    while (!appender.thread.stopping) {
        struct write_buffer *buffer = next_to_write();
        if (buffer)
            write_and_recycle(buffer);
        else if (appender.sync_wanted)
            sync_files();
        else
            pthread_cond_wait(&buffer_queued, &lock);
    }
    pthread_mutex_unlock(&lock);
    return unused;
}

bool appender_start(struct appender_hooks hooks) {
    size_t memory = MIN((size_t)settings.ext_wbuf_size, (size_t)settings.maxbytes / MEMORY_SHARE);
    memset(&appender, 0, sizeof appender);
    appender.hooks = hooks;
    appender.buffer_size = roundup(memory / BUFFERS, FLASH_BLOCK);
    appender.record_max =
        MIN((size_t)settings.item_size_max + FLASH_BLOCK, device.page_size - FLASH_BLOCK);
    FOR_EACH_STREAM (stream)
        stream->page = NO_PAGE;
    size_t capacity = MAX(appender.buffer_size, appender.record_max) + FLASH_BLOCK;
    FOR_EACH_BUFFER (buffer) {
        if (!region_reserve(&buffer->memory, capacity) || !region_extend(&buffer->memory, capacity))
            return log_failure("cannot reserve the write buffers for flash: %m");
    }
    return disk_thread_start(&appender.thread, "mc-flash-write", run_appender);
}

bool appender_stop(void) {
    if (!disk_thread_stop(&appender.thread, &lock, &buffer_queued))
        return false;
    FOR_EACH_BUFFER (buffer)
        region_free(&buffer->memory);
    memset(&appender, 0, sizeof appender);
    return true;
}
