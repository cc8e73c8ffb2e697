/* flush.h: flush_all, now or after a delay. A delayed flush is carried out by the first thread that
 * reads the clock after its deadline, in cache_begin(). */
#pragma once

#include <stdint.h>

void flush_init(void);

/* The tick of the delayed flush, or NEVER. A warm restart saves it and schedules it again. */
uint64_t flush_pending(void);
void flush_schedule(uint64_t tick);
