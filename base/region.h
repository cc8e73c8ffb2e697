/* region.h: address space that is reserved once and takes memory only as it is used, so that what
 * lives in it never moves. The owner serialises the calls. */
#pragma once

#include <stdbool.h>

#include "base/util.h"

#define HUGE_PAGE (2 * MB)

struct region {
    char *start;
    size_t reserved;
    size_t usable; /* bytes from `start` that may be touched; never falls */
};

/* The size of the kernel's pages: 4 KB on x86-64, and up to 64 KB on arm64. */
size_t region_system_page(void);

bool region_reserve(struct region *region, size_t size);
void region_free(struct region *region);

/* Makes the first `size` bytes usable. New bytes read as zero. */
bool region_extend(struct region *region, size_t size);

/* Asks for huge pages, which spare TLB misses, on those that lie wholly within the range. */
void region_prefer_huge(struct region *region, size_t offset, size_t size);

/* Takes the range's memory now rather than at its first use. Its contents stay. */
void region_populate(struct region *region, size_t offset, size_t size);

/* Gives back the system's pages that lie wholly in the range. They stay usable, and read as zero.
 */
void region_release(struct region *region, size_t offset, size_t size);
