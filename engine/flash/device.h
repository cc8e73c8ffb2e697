/* device.h: the files of the flash tier, seen as one range of addresses.
 *
 * Each file holds a whole number of pages, and the files' pages are numbered on from one file to
 * the next. An address is a page's number times the page size, plus an offset. Every file begins
 * with a label, so 0 is never the address of an item. doc/flash-format.md has the layout.
 *
 * Files are opened for direct IO, which bypasses the system's page cache. Addresses, lengths and
 * memory must then be multiples of `device.alignment`.
 *
 * Threads: one thread opens and closes the device, and any may use it in between. */
#pragma once

#include <sys/types.h>

#include "base/buf.h"

#define FLASH_FORMAT_VERSION 1
#define FLASH_ADDRESS_BITS 34
/* Writes are aligned to this, which suits any drive. The label takes one such block. */
#define FLASH_BLOCK (4 * KB)

struct flash_file {
    char *path;
    uint64_t size;
    int fd;
    uint32_t first_page, page_count;
};

/* Fixed by device_open(). */
extern struct device {
    struct flash_file *files;
    unsigned file_count;
    uint32_t page_count;
    uint64_t page_size;
    size_t alignment;
    /* Items begin at multiples of 1 << unit_shift, so that FLASH_ADDRESS_BITS can number them. */
    unsigned unit_shift;
    uint64_t identity;          /* a random number, written to the labels at each start */
    uint64_t previous_identity; /* the last run's, or 0 if the labels do not agree on one */
} device;

/* Whether `paths`, the lines of -o ext_path, are well formed and name files that could be made.
 * Otherwise says why not. Changes nothing. */
bool device_check(const char *paths, struct buf *why);

/* Creates or takes over the files, and locks them. Logs why it failed. */
bool device_open(const char *paths);
void device_close(void);

static inline uint32_t device_page_of(uint64_t address) {
    return (uint32_t)(address / device.page_size);
}

/* The first address in a block from malloc() that suits direct IO. Allocate `alignment` bytes more
 * for it. aligned_alloc() is slower, and the scraps that it leaves keep large blocks from merging.
 */
static inline char *device_align(char *block) {
    return block + -(uintptr_t)block % device.alignment;
}

/* The file that holds an address, and the offset in it. */
const struct flash_file *device_locate(uint64_t address, off_t *offset);

/* The first address in a page that is free for items. */
uint64_t device_page_start(uint32_t page);

/* These block. A range lies within one page. Each returns 0, or the errno that it has reported. */
int device_read(uint64_t address, char *bytes, size_t length);
int device_write(uint64_t address, const char *bytes, size_t length);

/* Blocks until all that was written is on the drives. It reports any failure. */
void device_sync(void);

/* Counts a failure and logs it, at a limited rate. An `error` of ENODATA stands for a file that
 * ends too soon, and EBADMSG for a wrong checksum. */
enum device_action { DEVICE_READ, DEVICE_WRITE };
void device_report(enum device_action action, uint64_t address, int error);
uint64_t device_failures(void);
