#include "engine/flash/aio.h"

#include <errno.h>
#include <libaio.h>
#include <sys/eventfd.h>
#include <unistd.h>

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

int aio_queue_submit(const struct aio_queue *queue, const struct aio_read *reads, unsigned count) {
    struct iocb blocks[AIO_DEPTH_MAX], *list[AIO_DEPTH_MAX];
    for (unsigned i = 0; i < count; i++) {
        io_prep_pread(&blocks[i], reads[i].fd, reads[i].bytes, reads[i].length, reads[i].offset);
        io_set_eventfd(&blocks[i], queue->signal);
        blocks[i].data = reads[i].owner;
        list[i] = &blocks[i];
    }
    return io_submit(queue->context, count, list);
}

unsigned aio_queue_collect(const struct aio_queue *queue, struct aio_result *results, bool wait) {
    struct io_event events[AIO_DEPTH_MAX];
    int count = io_getevents(queue->context, wait, AIO_DEPTH_MAX, events,
                             &(struct timespec){.tv_sec = wait});
    for (int i = 0; i < count; i++)
        results[i] = (struct aio_result){events[i].data, (ssize_t)events[i].res};
    return count > 0 ? (unsigned)count : 0;
}
