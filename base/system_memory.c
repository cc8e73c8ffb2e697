#include "base/system_memory.h"

#include <unistd.h>

#include "base/buf.h"

#define CGROUP_MOUNT "/sys/fs/cgroup"
#define GROUP_LIST_MAX (64 * KB)

/* A file that is missing, or that says "max", sets no limit. */
static int64_t read_limit(const char *mount, struct str group, const char *name) {
    struct buf path = {0};
    struct buf text = {0};
    int64_t limit;
    buf_printf(&path, "%s%.*s/%s", mount, (int)group.len, group.at, name);
    if (path.failed || !buf_read_file(&text, path.data, U64_DIGITS) ||
        !str_to_i64(str_trim(buf_str(&text)), &limit))
        limit = INT64_MAX;
    buf_free(&path);
    buf_free(&text);
    return limit;
}

/* Goes up from `group` to the top. A container may have its own group mounted as the top. */
static int64_t lowest_limit(const char *mount, struct str group, const char *name) {
    int64_t lowest = read_limit(mount, group, name);
    for (const char *slash; (slash = memrchr(group.at, '/', group.len));) {
        group.len = (size_t)(slash - group.at);
        int64_t limit = read_limit(mount, group, name);
        lowest = MIN(lowest, limit);
    }
    return lowest;
}

/* A line of /proc/self/cgroup is ID:CONTROLLERS:GROUP. Version 2 names no controllers. */
static int64_t limit_of_line(struct str line) {
    str_cut(&line, ':');
    struct str controllers = str_cut(&line, ':');
    if (controllers.len == 0)
        return lowest_limit(CGROUP_MOUNT, line, "memory.max");
    if (str_is(controllers, "memory"))
        return lowest_limit(CGROUP_MOUNT "/memory", line, "memory.limit_in_bytes");
    return INT64_MAX;
}

int64_t system_memory(void) {
    int64_t memory = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    struct buf groups = {0};
    buf_read_file(&groups, "/proc/self/cgroup", GROUP_LIST_MAX);
    for (struct str lines = buf_str(&groups); lines.len > 0;) {
        int64_t limit = limit_of_line(str_cut(&lines, '\n'));
        memory = MIN(memory, limit);
    }
    buf_free(&groups);
    return memory;
}
