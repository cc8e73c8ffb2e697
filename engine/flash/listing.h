/* listing.h: the flash tier's part in a walk over all items.
 *
 * A walk takes a range of positions in a stripe, and must see the range's items in RAM and on flash
 * at one moment, or it could miss one that moves between them. But the keys of flashed items have
 * to be read first. So a range is cut short at the first item whose record has not been fetched
 * yet, and the records from there on are asked for. */
#pragma once

#include "engine/entry.h"

/* Shows the visitor the live flashed items of the cursor's stripe, which is locked, from the cursor
 * up to the position that it returns. That is at most `to`. Adds the entries that it read to
 * `*work`. */
uint64_t flash_list_range(struct cache_ctx *ctx, const struct cache_cursor *cursor, uint64_t to,
                          cache_visitor *visit, void *context, size_t *work);

/* Whether the thread's client needs a record that is not there yet, and so must wait for the disk.
 * The server's own work blocks here instead. With no lock held. */
bool flash_must_wait(struct cache_ctx *ctx);
