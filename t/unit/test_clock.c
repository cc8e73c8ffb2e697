#include "t/unit/test_clock.h"

#include <time.h>

static _Atomic uint64_t now_ms = CLOCK_START_MS;
static _Atomic int64_t wall_ms;
static _Atomic uint64_t tick_ns, ticked_ns;

__attribute__((constructor)) static void start_at_this_second(void) {
    wall_ms = (int64_t)time(NULL) * 1000;
}

uint64_t clock_ms(void) {
    return now_ms;
}

uint64_t clock_ns(void) {
    if (tick_ns > 0)
        ticked_ns += tick_ns;
    return now_ms * 1000000 + ticked_ns;
}

int64_t clock_wall_us(void) {
    return wall_ms * 1000;
}

void test_clock_advance(uint64_t ms) {
    now_ms += ms;
    wall_ms += (int64_t)ms;
}

void test_clock_step_wall(int64_t ms) {
    wall_ms += ms;
}

void test_clock_tick_per_reading(uint64_t ns) {
    tick_ns = ns;
}
