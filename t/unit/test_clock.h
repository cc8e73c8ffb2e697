/* test_clock.h: a clock that stands still until a test moves it. Linked in place
 * of base/clock.c. */
#pragma once

#include "base/clock.h"

void test_clock_advance(uint64_t ms);
void test_clock_step_wall(int64_t ms);

/* Makes clock_ns() gain this much each time it is read, so that work seems to take time. */
void test_clock_tick_per_reading(uint64_t ns);
