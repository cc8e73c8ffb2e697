#include "net/disk.h"

static void on_submission(int fd, short what, void *context) {
    (void)fd;
    (void)what;
    struct disk *disk = context;
    size_t held = cache_disk_submit(disk->ctx);
    budget_record(&disk->claim, held > BUDGET_ALLOWANCE ? held : 0);
}

static void schedule_submission(void *context) {
    const struct disk *disk = context;
    event_active(disk->submission, 0, 0);
}

static void on_signal(int fd, short what, void *context) {
    (void)fd;
    (void)what;
    const struct disk *disk = context;
    cache_disk_collect(disk->ctx);
    wakeups_resume_now(disk->wakeups);
}

bool disk_init(struct disk *disk, struct event_base *base, struct cache_ctx *ctx,
               struct wakeups *wakeups) {
    int signal = cache_disk_attach(ctx, schedule_submission, disk);
    if (signal < 0)
        return true;
    disk->ctx = ctx;
    disk->wakeups = wakeups;
    disk->submission = event_new(base, -1, 0, on_submission, disk);
    /* Edge-triggered, so that the descriptor never has to be read. */
    disk->signal = event_new(base, signal, EV_READ | EV_ET | EV_PERSIST, on_signal, disk);
    return disk->submission && disk->signal &&
           event_add(disk->signal, &(struct timeval){.tv_sec = 1}) == 0;
}

void disk_free(struct disk *disk) {
    if (disk->ctx)
        cache_disk_attach(disk->ctx, NULL, NULL);
    if (disk->signal)
        event_free(disk->signal);
    if (disk->submission)
        event_free(disk->submission);
    budget_settle(&disk->claim, 0);
}
