#include "service/memory_limit.h"

#include <inttypes.h>
#include <pthread.h>
#include <sys/resource.h>

#include "base/system_memory.h"
#include "cache.h"

/* The program, its libraries' data and its small allocations. */
#define PROGRAM_BYTES (16 * MB)
/* Threads other than the workers, such as those for upkeep and for the log. */
#define BACKGROUND_THREADS 4

/* Resource limits count a thread's whole stack, though little of it is ever used. */
static int64_t stack_bytes(const struct settings *values) {
    pthread_attr_t attributes;
    size_t each;
    pthread_attr_init(&attributes);
    pthread_attr_getstacksize(&attributes, &each);
    pthread_attr_destroy(&attributes);
    return (int64_t)each * (values->num_threads + BACKGROUND_THREADS);
}

static int64_t resource_limit(int resource) {
    struct rlimit limit;
    getrlimit(resource, &limit);
    return (int64_t)MIN(limit.rlim_cur, (rlim_t)INT64_MAX);
}

/* If all does not fit within `limit`, the cache gets `percent` of what the rest leaves. */
static void fit_within(int64_t limit, int64_t percent, const char *name, struct settings *values,
                       struct buf *notes) {
    int64_t room = limit - (int64_t)PROGRAM_BYTES - stack_bytes(values);
    if (values->maxbytes + values->buffer_memory <= room)
        return;
    values->buffer_memory = MIN(values->buffer_memory, MAX(room / 8, 4 * values->item_size_max));
    int64_t share = (room - values->buffer_memory) / 100 * percent / (int64_t)MB * (int64_t)MB;
    int64_t lowered = MAX(share, MAX(2 * values->item_size_max, 2 * (int64_t)MB));
    if (lowered >= values->maxbytes)
        return;
    buf_printf(notes,
               "-m: %" PRId64 " MB cannot fit within the limit of %" PRId64
               " MB on %s, so the cache gets %" PRId64 " MB\n",
               values->maxbytes >> 20, limit >> 20, name, lowered >> 20);
    values->maxbytes = lowered;
}

void memory_limit_fit(struct settings *values, struct buf *notes) {
    /* Memory that the items hand to the index, or back, counts twice against the first limit. The
     * second also counts the address space that the cache and the allocator only reserve. */
    fit_within(resource_limit(RLIMIT_DATA), 80, "data (ulimit -d)", values, notes);
    fit_within(resource_limit(RLIMIT_AS), 25, "address space (ulimit -v)", values, notes);
    int64_t available = system_memory();
    if (values->maxbytes + (int64_t)PROGRAM_BYTES > available)
        buf_printf(notes,
                   "warning: -m: %" PRId64 " MB cannot fit in the %" PRId64
                   " MB of memory that this machine or container has, so the kernel may kill the "
                   "daemon as the cache fills; lower it, or give a share such as -m 75%%\n",
                   values->maxbytes >> 20, available >> 20);
}

bool memory_limit_can_become(int64_t bytes, struct buf *why) {
    if ((size_t)bytes >= cache_limit_min() && (size_t)bytes <= cache_limit_max())
        return true;
    buf_printf(why, "-m: without a restart it can only be from %zu to %zu MB",
               howmany(cache_limit_min(), MB), cache_limit_max() / MB);
    return false;
}
