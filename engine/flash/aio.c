#include "engine/flash/aio.h"

#include <libaio.h>
#include <linux/fs.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/util.h"
#include "engine/flash/disk_thread.h"

/* A longer read goes straight to the helper: the kernel may have to split it, and refuses to do
 * that without blocking. */
#define LARGE_READ (64 * KB)
#define WAIT_NS 50000000

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work_arrived = PTHREAD_COND_INITIALIZER;
static struct {
    struct disk_thread thread;
    struct list reads;             /* that it has yet to start; under the lock */
    _Atomic unsigned long started; /* only orders memory; see aio_queue_collect() */
} helper;

static struct iocb *prepare(struct iocb *block, struct aio_read *read, int flags) {
    io_prep_pread(block, read->fd, read->bytes, read->length, read->offset);
    io_set_eventfd(block, read->queue->signal);
    block->aio_rw_flags = flags;
    block->data = read;
    return block;
}

/* The helper */

static void pass_to_helper(struct aio_read *read) {
    read->with_helper = true;
    pthread_mutex_lock(&lock);
    list_append(&helper.reads, &read->link);
    pthread_cond_signal(&work_arrived);
    pthread_mutex_unlock(&lock);
}

static void *run_helper(void *unused) {
    pthread_mutex_lock(&lock);
    while (!helper.thread.stopping) {
        struct aio_read *read = LIST_MEMBER(helper.reads.first, struct aio_read, link);
        if (!read) {
            pthread_cond_wait(&work_arrived, &lock);
            continue;
        }
        list_remove(&helper.reads, &read->link);
        struct aio_queue *queue = read->queue;
        struct iocb block, *list = prepare(&block, read, 0);
        helper.started++;
        pthread_mutex_unlock(&lock);
        disk_call_begin();
        int started = io_submit(queue->context, 1, &list);
        disk_call_end();
        pthread_mutex_lock(&lock);
        if (started != 1) {
            read->result = started;
            list_append(&queue->lost, &read->link);
            queue->has_lost = true;
            eventfd_write(queue->signal, 1);
        }
    }
    pthread_mutex_unlock(&lock);
    return unused;
}

bool aio_start_helper(void) {
    helper.reads = (struct list){0};
    return disk_thread_start(&helper.thread, "mc-flash-read", run_helper);
}

bool aio_stop_helper(void) {
    return disk_thread_stop(&helper.thread, &lock, &work_arrived);
}

/* Queues */

bool aio_queue_open(struct aio_queue *queue, unsigned depth) {
    *queue = (struct aio_queue){.signal = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)};
    if (queue->signal < 0)
        return false;
    int result = io_setup((int)depth, &queue->context);
    errno = -result;
    return result == 0;
}

void aio_queue_close(struct aio_queue *queue) {
    if (queue->context)
        io_destroy(queue->context);
    if (queue->signal >= 0)
        close(queue->signal);
}

void aio_queue_submit(struct aio_queue *queue, struct aio_read *const *reads, unsigned count) {
    struct iocb blocks[AIO_DEPTH_MAX], *list[AIO_DEPTH_MAX];
    int own = 0;
    for (unsigned i = 0; i < count; i++) {
        reads[i]->queue = queue;
        if (reads[i]->length > LARGE_READ)
            pass_to_helper(reads[i]);
        else
            list[own++] = prepare(&blocks[i], reads[i], queue->cannot_ask ? 0 : RWF_NOWAIT);
    }
    for (int next = 0; next < own;) {
        int started = io_submit(queue->context, own - next, list + next);
        queue->cannot_ask |= started == -EOPNOTSUPP;
        if (started > 0)
            next += started;
        else
            pass_to_helper(list[next++]->data);
    }
}

static unsigned take_lost(struct aio_queue *queue, struct aio_read **reads) {
    unsigned count = 0;
    pthread_mutex_lock(&lock);
    LIST_EACH (struct aio_read, read, &queue->lost, link)
        reads[count++] = read;
    queue->lost = (struct list){0};
    queue->has_lost = false;
    pthread_mutex_unlock(&lock);
    return count;
}

unsigned aio_queue_collect(struct aio_queue *queue, struct aio_read **reads, bool wait) {
    struct io_event events[AIO_DEPTH_MAX];
    unsigned count = queue->has_lost ? take_lost(queue, reads) : 0;
    wait &= count == 0;
    int ended = io_getevents(queue->context, wait, AIO_DEPTH_MAX - count, events,
                             &(struct timespec){.tv_nsec = wait ? WAIT_NS : 0});
    for (int i = 0; i < ended; i++) {
        struct aio_read *read = events[i].data;
        /* The read came back through the kernel, not through a lock. Loading the counter makes
         * sure that the helper's accesses to it are over before ours begin. */
        if (read->with_helper)
            atomic_load(&helper.started);
        read->result = (ssize_t)events[i].res;
        /* Rather than block, the kernel may do none of a read, or only a part. */
        bool unfinished = read->result == -EAGAIN || (size_t)read->result < read->length;
        if (unfinished && !read->with_helper)
            pass_to_helper(read);
        else
            reads[count++] = read;
    }
    return count;
}
