/* aio.h: a queue of reads that the kernel carries out while the thread goes on, through Linux AIO.
 * It is as quick as io_uring for this, and container runtimes allow it.
 *
 * Threads: a queue belongs to one. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#define AIO_DEPTH_MAX 128

struct aio_queue {
    struct io_context *context;
    int signal; /* an eventfd that is written whenever a read ends */
};

struct aio_read {
    void *owner; /* comes back with the result */
    int fd;
    char *bytes;
    size_t length;
    off_t offset;
};

struct aio_result {
    void *owner;
    ssize_t count; /* of bytes, or a negated errno */
};

#ifdef HAVE_AIO

/* Sets errno on failure. Close the queue in either case; that waits for its reads. */
bool aio_queue_open(struct aio_queue *queue, unsigned depth);
void aio_queue_close(struct aio_queue *queue);

/* Returns how many of the first reads have started, or the negated errno of the very first. */
int aio_queue_submit(const struct aio_queue *queue, const struct aio_read *reads, unsigned count);

/* Takes up to AIO_DEPTH_MAX results. If there are none, it may `wait` for a second. */
unsigned aio_queue_collect(const struct aio_queue *queue, struct aio_result *results, bool wait);

#else /* -o ext_path is refused, so no queue is ever opened. */

#define aio_queue_open(queue, depth) ((void)(queue), (void)(depth), errno = ENOSYS, false)
#define aio_queue_close(queue) ((void)(queue))
#define aio_queue_submit(queue, reads, count) ((void)(queue), (void)(reads), (void)(count), -ENOSYS)
#define aio_queue_collect(queue, results, wait) ((void)(queue), (void)(results), (void)(wait), 0U)

#endif
