/* footprint.h: keeps what the process holds beside the cache small, so that -m is the truth. */
#pragma once

#include <stdbool.h>

/* Before any thread starts. */
bool footprint_share_heaps(void);
