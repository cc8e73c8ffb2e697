/* value.h: what the rest of the engine needs to know of values that are still arriving. */
#pragma once

#include <stddef.h>

/* The bytes that their drafts hold beyond their share of the limit, as after that was lowered. */
size_t value_drafts_excess(void);
