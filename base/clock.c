#include "base/clock.h"

#include "base/real_time.h"

static uint64_t origin_ms;

uint64_t clock_ms(void) {
    return system_clock_ns(CLOCK_BOOTTIME) / 1000000 - origin_ms;
}

uint64_t clock_ns(void) {
    return real_time_ns();
}

int64_t clock_wall_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

__attribute__((constructor)) static void start_clock(void) {
    origin_ms = clock_ms() - CLOCK_START_MS;
}
