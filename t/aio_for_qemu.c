/* qemu's user mode lacks the kernel's asynchronous reads. The aarch64 stage of scripts/test loads
 * this in front of libaio, so that the flash tier can run there. It reads at once, and queues the
 * results in a pipe. */
#include <errno.h>
#include <fcntl.h>
#include <libaio.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct io_context {
    int results[2];
};

int io_setup(int depth, io_context_t *context) {
    (void)depth;
    struct io_context opened;
    if (pipe2(opened.results, O_NONBLOCK | O_CLOEXEC) != 0)
        return -errno;
    *context = malloc(sizeof opened);
    if (!*context)
        abort();
    **context = opened;
    return 0;
}

int io_destroy(io_context_t context) {
    close(context->results[0]);
    close(context->results[1]);
    free(context);
    return 0;
}

int io_submit(io_context_t context, long count, struct iocb *blocks[]) {
    for (long i = 0; i < count; i++) {
        const struct io_iocb_common *request = &blocks[i]->u.c;
        ssize_t length =
            pread(blocks[i]->aio_fildes, request->buf, request->nbytes, request->offset);
        struct io_event result = {.data = blocks[i]->data,
                                  .res = (unsigned long)(length < 0 ? -errno : length)};
        if (write(context->results[1], &result, sizeof result) != sizeof result)
            abort();
        eventfd_write((int)request->resfd, 1);
    }
    return (int)count;
}

int io_getevents(io_context_t context, long least, long most, struct io_event *results,
                 struct timespec *timeout) {
    if (least > 0)
        ppoll(&(struct pollfd){.fd = context->results[0], .events = POLLIN}, 1, timeout, NULL);
    ssize_t length = read(context->results[0], results, (size_t)most * sizeof *results);
    return length < 0 ? 0 : (int)((size_t)length / sizeof *results);
}
