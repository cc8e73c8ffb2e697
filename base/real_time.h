/* real_time.h: the system's clocks, for deadlines and for pacing threads. Tests move the clock of
 * clock.h, but never these. */
#pragma once

#include <stdint.h>
#include <time.h>

#define NS_PER_SECOND 1000000000

static inline uint64_t system_clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t real_time_ns(void) {
    return system_clock_ns(CLOCK_MONOTONIC);
}

static inline struct timespec timespec_of(uint64_t ns) {
    return (struct timespec){(time_t)(ns / NS_PER_SECOND), (long)(ns % NS_PER_SECOND)};
}

/* The CPU time that the calling thread has used. This one is a system call. */
static inline uint64_t thread_cpu_ns(void) {
    return system_clock_ns(CLOCK_THREAD_CPUTIME_ID);
}
