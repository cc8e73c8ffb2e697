/* offload.h: threads for calls that may block for long, such as a password check by a directory
 * server. A worker submits a task and suspends its client, which is woken when the task is done.
 *
 * A thread is started for each task, up to a limit beyond which tasks queue, and ends when the
 * queue is empty. So there are none while nobody logs in. Threads: any. */
#pragma once

#include <stdbool.h>

#include "base/list.h"
#include "base/wait.h"

/* The first member of a struct that holds the task's input and output. */
struct offload_task {
    void (*run)(struct offload_task *task);
    void (*free)(struct offload_task *task);

    /* The rest is offload.c's. */
    struct waker *waker; /* NULL once its client has lost interest */
    enum { TASK_QUEUED, TASK_RUNNING, TASK_DONE } state;
    struct list_link link;
};

/* If the system has no thread to give, the task counts as done without having run. */
void offload_submit(struct offload_task *task, struct waker *waker);

/* Until this is true, the submitter must leave the task's struct alone. */
bool offload_is_done(const struct offload_task *task);

/* Frees the task: now, or when it has run if it is running. Its client is not woken afterwards. */
void offload_release(struct offload_task *task);

bool offload_is_idle(void);
