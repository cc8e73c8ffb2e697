/* value.h: takes a value out of its item, so that it can be used after the stripe is unlocked. */
#pragma once

#include "engine/context.h"

/* Copies a short value to the thread's buffer, and pins a long one. Under the stripe's lock. */
void value_read(struct cache_ctx *ctx, const struct item *item, struct cache_value *value);

/* Whether the client can take the item's value now: it has room for a copy, or needs none because
 * the value can stay pinned. Under the stripe's lock. */
bool value_is_affordable(const struct cache_ctx *ctx, const struct item *item);
