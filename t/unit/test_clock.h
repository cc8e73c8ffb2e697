/* test_clock.h: a clock that stands still until a test moves it. Linked in place
 * of base/clock.c. */
#pragma once

#include "base/clock.h"

void test_clock_advance(uint64_t ms);
void test_clock_step_wall(int64_t ms);
