/* clock.h: the only source of time. Tests link a clock of their own in place of clock.c. */
#pragma once

#include <stdint.h>

/* What clock_ms() reads when the program starts, so that zero and one lie in the past. */
#define CLOCK_START_MS 1000

/* Milliseconds on a clock that never steps, and that goes on while the machine sleeps. */
uint64_t clock_ms(void);

/* Nanoseconds from some fixed moment, for timing a piece of work. */
uint64_t clock_ns(void);

/* Microseconds since 1970. May step either way, so it only converts and labels times. */
int64_t clock_wall_us(void);
