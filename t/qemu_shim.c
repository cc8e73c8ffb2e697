/* The aarch64 stage of scripts/test loads this into each program, to make up for what qemu's user
 * mode lacks. */
#include <errno.h>
#include <fcntl.h>
#include <libaio.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

/* The cache reserves address space in proportion to this limit. A low one keeps its regions small
 * enough to fit, again and again, into the little that qemu is given. */
int getrlimit(__rlimit_resource_t resource, struct rlimit *rlimits) {
    if (resource != RLIMIT_AS)
        return prlimit(0, resource, NULL, rlimits);
    rlimits->rlim_cur = rlimits->rlim_max = (rlim_t)2 << 30;
    return 0;
}

/* libaio's calls, for the flash tier. Each read is made at once, and its result waits in a pipe. */

struct io_context {
    int results[2];
};

int io_setup(int maxevents, io_context_t *ctxp) {
    (void)maxevents;
    struct io_context opened;
    if (pipe2(opened.results, O_NONBLOCK | O_CLOEXEC) != 0)
        return -errno;
    *ctxp = malloc(sizeof opened);
    if (!*ctxp)
        abort();
    **ctxp = opened;
    return 0;
}

int io_destroy(io_context_t ctx) {
    close(ctx->results[0]);
    close(ctx->results[1]);
    free(ctx);
    return 0;
}

int io_submit(io_context_t ctx, long nr, struct iocb *ios[]) {
    for (long i = 0; i < nr; i++) {
        const struct io_iocb_common *request = &ios[i]->u.c;
        ssize_t length = pread(ios[i]->aio_fildes, request->buf, request->nbytes, request->offset);
        struct io_event result = {.data = ios[i]->data,
                                  .res = (unsigned long)(length < 0 ? -errno : length)};
        if (write(ctx->results[1], &result, sizeof result) != sizeof result)
            abort();
        eventfd_write((int)request->resfd, 1);
    }
    return (int)nr;
}

int io_getevents(io_context_t ctx, long min_nr, long nr, struct io_event *events,
                 struct timespec *timeout) {
    if (min_nr > 0)
        ppoll(&(struct pollfd){.fd = ctx->results[0], .events = POLLIN}, 1, timeout, NULL);
    ssize_t length = read(ctx->results[0], events, (size_t)nr * sizeof *events);
    return length < 0 ? 0 : (int)((size_t)length / sizeof *events);
}
