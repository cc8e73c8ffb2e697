#include "service/footprint.h"

#include "base/heap.h"
#include "base/settings.h"

#define THREADS_PER_HEAP 8

/* Each heap keeps a few freed buffers for itself, and by default every thread has one. Requests of
 * ordinary size allocate nothing, so sharing costs little. */
bool footprint_share_heaps(void) {
    heap_limit_count((int)howmany(settings.num_threads, THREADS_PER_HEAP));
    return true;
}
