#include "engine/page_expiry.h"

#include <sys/mman.h>

static _Atomic uint64_t *earliest;

static size_t mapping_size(void) {
    return howmany(arena.capacity, arena.page_size) * sizeof *earliest;
}

bool page_expiry_init(void) {
    void *mapping = mmap(NULL, mapping_size(), PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    earliest = mapping == MAP_FAILED ? NULL : mapping;
    return earliest != NULL;
}

void page_expiry_destroy(void) {
    if (earliest)
        munmap((void *)earliest, mapping_size());
    earliest = NULL;
}

void page_expiry_note(const void *chunk, uint64_t expires) {
    if (expires == NEVER)
        return;
    _Atomic uint64_t *note = &earliest[page_of(chunk)];
    uint64_t seen = load_relaxed(note);
    while ((seen == NEVER || expires < seen) && !atomic_compare_exchange_weak(note, &seen, expires))
        continue;
}

uint64_t page_expiry_of(uint32_t page) {
    return load_relaxed(&earliest[page]);
}

void page_expiry_clear(uint32_t page) {
    earliest[page] = NEVER;
}
