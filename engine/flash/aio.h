/* aio.h: a queue of reads that the kernel carries out while the thread goes on, through Linux AIO.
 * It is as quick as io_uring for this, and container runtimes allow it.
 *
 * Starting a read can itself block, when the drive's queue is full or the file is locked for a
 * write. So a thread asks the kernel to refuse rather than block, and leaves such a read to a
 * helper thread, which starts it in the same queue. Large reads go there at once.
 *
 * Threads: each queue belongs to one thread. All queues share the helper. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <sys/types.h>

#include "base/list.h"

/* No queue may have more reads under way. */
#define AIO_DEPTH_MAX 128

struct aio_queue {
    struct io_context *context;
    int signal;       /* an eventfd that is written whenever a read ends */
    bool cannot_ask;  /* the file system lacks RWF_NOWAIT, so any submission may block */
    struct list lost; /* reads that the helper could not start; under its lock */
    _Atomic bool has_lost;
};

/* One read. The caller fills in the first four fields, and must neither move nor free the struct
 * until it has been collected. */
struct aio_read {
    int fd;
    char *bytes;
    size_t length;
    off_t offset;
    ssize_t result; /* a count of bytes, or a negated errno */

    struct aio_queue *queue;
    struct list_link link;
    bool with_helper;
};

#ifdef HAVE_AIO

/* These answer as disk_thread.h describes. Stop the helper before any queue is closed. */
bool aio_start_helper(void);
bool aio_stop_helper(void);

/* Sets errno on failure. Close the queue in either case; that waits for its reads. */
bool aio_queue_open(struct aio_queue *queue, unsigned depth);
void aio_queue_close(struct aio_queue *queue);

/* Starts the reads. One that cannot be started is collected like the others, with an error. */
void aio_queue_submit(struct aio_queue *queue, struct aio_read *const *reads, unsigned count);

/* Puts the reads that have ended in `reads`, which has room for AIO_DEPTH_MAX, and returns their
 * number. If there are none and `wait` is set, it first blocks for a moment. */
unsigned aio_queue_collect(struct aio_queue *queue, struct aio_read **reads, bool wait);

#else /* -o ext_path is refused, so no queue is ever opened. */

#define aio_start_helper() false
#define aio_stop_helper() true
#define aio_queue_open(queue, depth) ((void)(queue), (void)(depth), errno = ENOSYS, false)
#define aio_queue_close(queue) ((void)(queue))
#define aio_queue_submit(queue, reads, count) ((void)(queue), (void)(reads), (void)(count))
#define aio_queue_collect(queue, reads, wait) ((void)(queue), (void)(reads), (void)(wait), 0U)

#endif
