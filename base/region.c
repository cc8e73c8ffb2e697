#include "base/region.h"

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

/* Linux 5.14 has it, but the headers of glibc 2.34 and of musl 1.2.3 do not. */
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

size_t region_system_page(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

static size_t round_down(size_t value, size_t unit) {
    return value - value % unit;
}

bool region_reserve(struct region *region, size_t size) {
    size = roundup(size, HUGE_PAGE);
    char *mapping = mmap(NULL, size + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return false;
    size_t lead = roundup((uintptr_t)mapping, HUGE_PAGE) - (uintptr_t)mapping;
    if (lead > 0)
        munmap(mapping, lead);
    munmap(mapping + lead + size, HUGE_PAGE - lead);
    *region = (struct region){.start = mapping + lead, .reserved = size};
    /* Unasked-for huge pages would make more resident than the owner has counted. */
    madvise(region->start, size, MADV_NOHUGEPAGE);
    return true;
}

void region_free(struct region *region) {
    if (region->start)
        munmap(region->start, region->reserved);
    *region = (struct region){0};
}

bool region_extend(struct region *region, size_t size) {
    size = roundup(size, HUGE_PAGE);
    if (size <= region->usable)
        return true;
    if (size > region->reserved ||
        mprotect(region->start + region->usable, size - region->usable, PROT_READ | PROT_WRITE))
        return false;
    region->usable = size;
    return true;
}

void region_prefer_huge(struct region *region, size_t offset, size_t size) {
    size_t from = roundup(offset, HUGE_PAGE);
    size_t to = round_down(offset + size, HUGE_PAGE);
    if (from < to)
        madvise(region->start + from, to - from, MADV_HUGEPAGE);
}

void region_populate(struct region *region, size_t offset, size_t size) {
    size_t from = round_down(offset, region_system_page());
    if (size > 0)
        madvise(region->start + from, offset + size - from, MADV_POPULATE_WRITE);
}

void region_release(struct region *region, size_t offset, size_t size) {
    size_t from = roundup(offset, region_system_page());
    size_t to = round_down(offset + size, region_system_page());
    if (from >= to)
        return;
    /* Or the kernel would fill the hole again, to make a huge page of its surroundings. Marking the
     * whole region leaves its huge pages as they are, and keeps it one mapping. */
    madvise(region->start, region->usable, MADV_NOHUGEPAGE);
    if (madvise(region->start + from, to - from, MADV_DONTNEED) == 0)
        return;
    /* The kernel refuses to drop pages that -k has locked, so they are unlocked for the moment.
     * MADV_DONTNEED_LOCKED would need Linux 5.18. */
    munlock(region->start + from, to - from);
    madvise(region->start + from, to - from, MADV_DONTNEED);
    mlock2(region->start + from, to - from, MLOCK_ONFAULT);
}
