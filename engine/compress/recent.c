#include "engine/compress/recent.h"

#include <stdlib.h>

#include "base/settings.h"
#include "hash.h"

/* The rings lie outside the memory limit, so the workers share RINGS_TOTAL between them. Each
 * gets from RING_MIN to RING_MAX of it. */
#define RINGS_TOTAL (1536 * KB)
#define RING_MIN (64 * KB)
#define RING_MAX (512 * KB)
#define RING_BYTES_PER_SLOT 256
/* A longer copy would push out too many others. */
#define COPY_MAX (8 * KB)

struct recent_slot {
    struct value_id id;
    uint64_t position; /* the value of `written` where the copy begins */
};

static struct recent_slot *slot_for(const struct recent *recent, uint64_t hash) {
    uint64_t slot_count = recent->size / RING_BYTES_PER_SLOT;
    return &recent->slots[hash_position(hash) * slot_count >> 32];
}

const char *recent_find(const struct recent *recent, struct value_id id) {
    if (!recent->ring)
        return NULL;
    const struct recent_slot *slot = slot_for(recent, id.hash);
    bool found = slot->id.serial == id.serial && slot->id.hash == id.hash &&
                 recent->written - slot->position <= recent->size;
    return found ? recent->ring + slot->position % recent->size : NULL;
}

void recent_prefetch(const struct recent *recent, struct cache_key *const *keys, size_t count) {
    for (size_t i = 0; i < count; i++)
        prefetch_to_read(slot_for(recent, keys[i]->hash));
}

RARELY_RUN static bool allocate(struct recent *recent) {
    size_t size = CLAMP(RINGS_TOTAL / (size_t)settings.num_threads, RING_MIN, RING_MAX);
    size_t slot_count = size / RING_BYTES_PER_SLOT;
    struct recent_slot *slots = calloc(1, slot_count * sizeof *slots + size);
    if (slots)
        *recent = (struct recent){slots, (char *)(slots + slot_count), size, 0};
    return slots != NULL;
}

char *recent_reserve(struct recent *recent, size_t length) {
    if (length > COPY_MAX || (!recent->ring && !allocate(recent)))
        return NULL;
    size_t offset = recent->written % recent->size;
    if (offset + length > recent->size) { /* A copy lies in one piece. */
        recent->written += recent->size - offset;
        offset = 0;
    }
    recent->written += length;
    return recent->ring + offset;
}

void recent_add(struct recent *recent, struct value_id id, size_t length) {
    *slot_for(recent, id.hash) = (struct recent_slot){id, recent->written - length};
}

void recent_free(struct recent *recent) {
    free(recent->slots);
    *recent = (struct recent){0};
}
