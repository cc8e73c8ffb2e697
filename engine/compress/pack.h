/* pack.h: compressing an item that is in the cache. Its value is copied under its lock, and the
 * rest is done with no lock held. */
#pragma once

#include "engine/entry.h"

enum pack_status { PACK_DONE, PACK_CHANGED, PACK_INCOMPRESSIBLE, PACK_NO_MEMORY };

/* Copies the value of a locked item, or returns false if the item is not worth compressing. */
bool pack_begin(struct packer *packer, struct entry *entry);

/* The same for whatever item is in that slot now. It takes the lock itself. */
bool pack_begin_at(struct packer *packer, struct cache_ctx *ctx, struct slot slot);

/* Compresses the copy. The result takes the item's place, in chunks from `source`, unless the item
 * has changed meanwhile. */
enum pack_status pack_finish(struct packer *packer, struct cache_ctx *ctx, chunk_source *source);
