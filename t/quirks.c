/* Lets t/memcached-clock see the system as other machines show it. The linker sends the daemon's
 * calls here, and the environment says what differs:
 *
 *     QUIRK_PAGE_SIZE=BYTES     the size of the kernel's pages
 *     QUIRK_FOLDER_SYNC=ERRNO   the error with which fsync() fails on a folder
 *     QUIRK_FOLDER_GATE=PATH    fsync() on a folder hangs for as long as this file exists
 *     QUIRK_WRITE_GATE=PATH     so does a write to a flash file
 *     QUIRK_SEND_BUFFER=BYTES   the send buffer of each connection, which then never grows
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

long __real_sysconf(int name);
int __real_fsync(int fd);
ssize_t __real_pwrite(int fd, const void *bytes, size_t length, off_t offset);
int __real_listen(int fd, int backlog);

/* 0 if it is not set. */
static long quirk(const char *name) {
    const char *value = getenv(name);
    return value ? strtol(value, NULL, 10) : 0;
}

static void wait_at_gate(const char *name) {
    for (const char *gate = getenv(name); gate && access(gate, F_OK) == 0;)
        usleep(1000);
}

__attribute__((used)) long __wrap_sysconf(int name) {
    long page_size = quirk("QUIRK_PAGE_SIZE");
    if (page_size && name == _SC_PAGESIZE)
        return page_size;
    if (page_size && name == _SC_PHYS_PAGES)
        return __real_sysconf(name) * __real_sysconf(_SC_PAGESIZE) / page_size;
    return __real_sysconf(name);
}

__attribute__((used)) int __wrap_fsync(int fd) {
    struct stat file;
    if (fstat(fd, &file) != 0 || !S_ISDIR(file.st_mode))
        return __real_fsync(fd);
    wait_at_gate("QUIRK_FOLDER_GATE");
    int error = (int)quirk("QUIRK_FOLDER_SYNC");
    if (!error)
        return __real_fsync(fd);
    errno = error;
    return -1;
}

__attribute__((used)) ssize_t __wrap_pwrite(int fd, const void *bytes, size_t length,
                                            off_t offset) {
    wait_at_gate("QUIRK_WRITE_GATE");
    return __real_pwrite(fd, bytes, length, offset);
}

/* Connections inherit the size from their listener. */
__attribute__((used)) int __wrap_listen(int fd, int backlog) {
    int size = (int)quirk("QUIRK_SEND_BUFFER");
    if (size && setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &size, sizeof size) != 0)
        return -1;
    return __real_listen(fd, backlog);
}
