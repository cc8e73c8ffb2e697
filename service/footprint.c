#include "service/footprint.h"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/heap.h"
#include "base/settings.h"

#define THREADS_PER_HEAP 8

/* Each heap keeps a few freed buffers for itself, and by default every thread has one. Requests of
 * ordinary size allocate nothing, so sharing costs little. */
bool footprint_share_heaps(void) {
    heap_limit_count((int)howmany(settings.num_threads, THREADS_PER_HEAP));
    return true;
}

static int shed_library(struct dl_phdr_info *library, size_t size, void *context) {
    (void)size, (void)context;
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    for (size_t i = 0; library->dlpi_name[0] == '/' && i < library->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        size_t from = roundup(library->dlpi_addr + segment->p_vaddr, page);
        size_t to = (library->dlpi_addr + segment->p_vaddr + segment->p_filesz) / page * page;
        if (segment->p_type == PT_LOAD && !(segment->p_flags & PF_W) && from < to)
            madvise((void *)from, to - from, MADV_DONTNEED);
    }
    return 0;
}

bool footprint_shed_libraries(void) {
    dl_iterate_phdr(shed_library, NULL);
    return true;
}
