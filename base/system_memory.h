/* system_memory.h: how much memory this process can have, for `-m 75%` and for the warning about an
 * -m that cannot fit. */
#pragma once

#include <stdint.h>

/* The machine's memory in bytes, or the limit of our control group or of one above it if that is
 * less. A container's memory limit is such a limit. */
int64_t system_memory(void);
