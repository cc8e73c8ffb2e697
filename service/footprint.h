/* footprint.h: keeps what the process holds beside the cache small, so that -m is the truth. */
#pragma once

#include <stdbool.h>

/* Before any thread starts. */
bool footprint_share_heaps(void);

/* Once the daemon has started: unmaps the pages of shared libraries that only loading them needed.
 * Those that are used come back by themselves. */
bool footprint_shed_libraries(void);
