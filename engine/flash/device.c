#include "engine/flash/device.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/log.h"
#include "base/options.h"
#include "engine/flash/disk_thread.h"

#define LABEL_MAGIC "quickslab flash\n"
#define SECTOR 512
#define UNIT_SHIFT_MIN 3

/* Reclaim keeps a few pages free, so many small pages waste less than a few large ones. But an item
 * cannot span pages, and every page costs a little RAM and time. */
#define PAGES_WANTED 128
#define PAGES_MAX 65536
#define PAGE_SIZE_USUAL (64 * MB)
#define LARGEST_ITEMS_PER_PAGE 4

struct label {
    char magic[sizeof LABEL_MAGIC - 1];
    uint32_t version;
    uint32_t first_page;
    uint32_t page_count;
    uint32_t unit_shift;
    uint64_t page_size;
    uint64_t identity; /* must be last: relabel() compares all that comes before it */
} __attribute__((packed));

struct device device;

static _Atomic uint64_t failures;

/* -o ext_path=FILE:SIZE[:ROLE] */

/* The size must name its unit, as in stock. */
static bool parse_size(struct str text, uint64_t *size) {
    int64_t bytes;
    if (!option_parse_size(text, 0, &bytes) || bytes < (int64_t)MB)
        return false;
    *size = (uint64_t)bytes / MB * MB;
    return true;
}

/* Stock keeps kinds of item apart by role. Here all files form one pool. */
static bool is_role(struct str text) {
    for (struct str roles = STR("default compact chunked lowttl coldcompact old"); roles.len > 0;) {
        if (str_eq_nocase(str_token(&roles), text))
            return true;
    }
    return false;
}

/* Returns NULL, or what is wrong. The caller frees the path in either case. */
static const char *parse_file(struct str text, struct flash_file *file) {
    struct str path = str_cut(&text, ':');
    *file = (struct flash_file){.path = strndup(path.at, path.len), .fd = -1};
    if (!file->path)
        return "out of memory";
    if (path.len == 0 || !parse_size(str_cut(&text, ':'), &file->size))
        return "expected FILE:SIZE, with a size that ends in m, g, t or p";
    if (text.len > 0 && !is_role(text))
        return "the role must be default, compact, chunked, lowttl, coldcompact or old";
    return NULL;
}

/* Returns NULL, or why no flash file can be at `path`. It may change the text of `path`. */
static const char *check_place(char *path) {
    struct stat status;
    if (stat(path, &status) == 0)
        return S_ISREG(status.st_mode) ? NULL : "it is not a regular file";
    if (errno == ENOTDIR || (errno == ENOENT && stat(dirname(path), &status) != 0))
        return "its folder does not exist";
    return NULL;
}

bool device_check(const char *paths, struct buf *why) {
    for (struct str rest = str_of(paths); rest.len > 0;) {
        struct str text = str_cut(&rest, '\n');
        struct flash_file file;
        const char *fault = parse_file(text, &file);
        if (!fault)
            fault = check_place(file.path);
        free(file.path);
        if (fault) {
            buf_printf(why, "-o ext_path=%.*s: %s", (int)text.len, text.at, fault);
            return false;
        }
    }
    return true;
}

static bool list_files(const char *paths) {
    for (struct str rest = str_of(paths); rest.len > 0;) {
        struct flash_file *files = reallocarray(device.files, device.file_count + 1, sizeof *files);
        if (!files)
            return log_failure("out of memory");
        device.files = files;
        const char *fault = parse_file(str_cut(&rest, '\n'), &files[device.file_count++]);
        if (fault)
            return log_failure("-o ext_path: %s", fault);
    }
    return true;
}

/* Cutting the files into pages */

static uint64_t choose_page_size(uint64_t total, uint64_t smallest_file) {
    uint64_t largest_item = (uint64_t)settings.item_size_max;
    uint64_t size = (uint64_t)settings.ext_page_size;
    if (size == 0)
        size = MAX(MIN(total / PAGES_WANTED, PAGE_SIZE_USUAL),
                   MIN(LARGEST_ITEMS_PER_PAGE * largest_item, smallest_file / 4));
    size = MAX(size, MAX(largest_item + 2 * FLASH_BLOCK, total / PAGES_MAX));
    return MIN(roundup(size, MB), smallest_file);
}

static void lay_out_pages(void) {
    uint64_t total = 0, smallest = UINT64_MAX;
    for (unsigned i = 0; i < device.file_count; i++) {
        total += device.files[i].size;
        smallest = MIN(smallest, device.files[i].size);
    }
    device.page_size = choose_page_size(total, smallest);
    for (unsigned i = 0; i < device.file_count; i++) {
        struct flash_file *file = &device.files[i];
        file->first_page = device.page_count;
        file->page_count = (uint32_t)(file->size / device.page_size);
        device.page_count += file->page_count;
    }
    device.unit_shift = UNIT_SHIFT_MIN;
    while ((total - 1) >> device.unit_shift >> FLASH_ADDRESS_BITS)
        device.unit_shift++;
}

const struct flash_file *device_locate(uint64_t address, off_t *offset) {
    const struct flash_file *file = device.files;
    while (address >= (file->first_page + file->page_count) * device.page_size)
        file++;
    *offset = (off_t)(address - file->first_page * device.page_size);
    return file;
}

uint64_t device_page_start(uint32_t page) {
    off_t offset;
    device_locate(page * device.page_size, &offset);
    return page * device.page_size + (offset == 0 ? FLASH_BLOCK : 0);
}

/* Reading and writing */

void device_report(enum device_action action, uint64_t address, int error) {
    static struct log_limit limits[DEVICE_WRITE + 1];
    failures++;
    if (!log_allowed(&limits[action]))
        return;
    off_t offset;
    const struct flash_file *file = device_locate(address, &offset);
    const char *cause = error == ENODATA   ? "the file has been cut short"
                        : error == EBADMSG ? "wrong checksum"
                                           : strerror(error);
    log_line("cannot %s %s at byte %" PRId64 ": %s; the items there are lost",
             action == DEVICE_READ ? "read" : "write", file->path, (int64_t)offset, cause);
}

uint64_t device_failures(void) {
    return failures;
}

static int transfer(enum device_action action, uint64_t address, char *bytes, size_t length) {
    off_t offset;
    int fd = device_locate(address, &offset)->fd;
    for (size_t done = 0; done < length;) {
        ssize_t count = action == DEVICE_READ
                            ? pread(fd, bytes + done, length - done, offset + (off_t)done)
                            : pwrite(fd, bytes + done, length - done, offset + (off_t)done);
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            return count == 0 ? ENODATA : errno;
    }
    return 0;
}

static int transfer_or_report(enum device_action action, uint64_t address, char *bytes,
                              size_t length) {
    disk_call_begin();
    int error = transfer(action, address, bytes, length);
    disk_call_end();
    if (error)
        device_report(action, address, error);
    return error;
}

int device_read(uint64_t address, char *bytes, size_t length) {
    return transfer_or_report(DEVICE_READ, address, bytes, length);
}

int device_write(uint64_t address, const char *bytes, size_t length) {
    return transfer_or_report(DEVICE_WRITE, address, (char *)bytes, length);
}

void device_sync(void) {
    for (const struct flash_file *file = device.files; file < device.files + device.file_count;
         file++) {
        disk_call_begin();
        if (fdatasync(file->fd) != 0)
            device_report(DEVICE_WRITE, file->first_page * device.page_size, errno);
        disk_call_end();
    }
}

/* Opening */

/* Blocks that are allocated ahead cannot run out, and writes to them do not hold up reads. */
static bool allocate(const struct flash_file *file, const struct stat *status) {
    struct statvfs disk;
    if (ftruncate(file->fd, (off_t)file->size) != 0 || fstatvfs(file->fd, &disk) != 0)
        return log_failure("cannot make %s %" PRIu64 " MB long: %m", file->path, file->size / MB);
    uint64_t room = (uint64_t)disk.f_bavail * disk.f_frsize + (uint64_t)status->st_blocks * SECTOR;
    if (room < file->size)
        log_line("%s is to hold %" PRIu64 " MB, but its disk has room for %" PRIu64 " MB",
                 file->path, file->size / MB, room / MB);
    else if (fallocate(file->fd, 0, 0, (off_t)file->size) != 0)
        log_line("cannot allocate the space of %s ahead: %m", file->path);
    return true;
}

static bool open_file(struct flash_file *file) {
    struct stat status;
    file->fd = open(file->path, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file->fd < 0 || fstat(file->fd, &status) != 0)
        return log_failure("cannot open the flash file %s: %m", file->path);
    if (!S_ISREG(status.st_mode))
        return log_failure("the flash file %s is not a regular file", file->path);
    /* This kind of lock also conflicts with stock's, and with a second use in this process. */
    if (fcntl(file->fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) != 0)
        return errno == EAGAIN || errno == EACCES
                   ? log_failure("the flash file %s is in use", file->path)
                   : log_failure("cannot lock the flash file %s: %m", file->path);
    if (status.st_mode & (S_IRWXG | S_IRWXO) && fchmod(file->fd, S_IRUSR | S_IWUSR) != 0)
        log_line("cannot keep other users from reading %s: %m", file->path);
    if (fcntl(file->fd, F_SETFL, O_DIRECT) != 0)
        log_line("%s does not allow direct IO, so its reads may hold up other requests, and take "
                 "RAM outside -m",
                 file->path);
    return allocate(file, &status);
}

/* Writes the file's label, and sets `*previous` to the identity in the old one, or to 0. */
static bool relabel(const struct flash_file *file, uint64_t *previous) {
    char block[FLASH_BLOCK] __attribute__((aligned(FLASH_BLOCK))) = {0};
    uint64_t address = file->first_page * device.page_size;
    /* A drive with larger sectors refuses this read. */
    if (transfer(DEVICE_READ, address, block, SECTOR) != 0) {
        device.alignment = FLASH_BLOCK;
        transfer(DEVICE_READ, address, block, sizeof block);
    }
    struct label old, new = {
                          .version = htole32(FLASH_FORMAT_VERSION),
                          .first_page = htole32(file->first_page),
                          .page_count = htole32(file->page_count),
                          .unit_shift = htole32(device.unit_shift),
                          .page_size = htole64(device.page_size),
                          .identity = htole64(device.identity),
                      };
    memcpy(new.magic, LABEL_MAGIC, sizeof new.magic);
    memcpy(&old, block, sizeof old);
    *previous = memcmp(&old, &new, offsetof(struct label, identity)) ? 0 : le64toh(old.identity);

    memset(block, 0, sizeof block);
    memcpy(block, &new, sizeof new);
    errno = transfer(DEVICE_WRITE, address, block, sizeof block);
    return errno == 0 || log_failure("cannot write to the flash file %s: %m", file->path);
}

bool device_open(const char *paths) {
    device = (struct device){.alignment = SECTOR};
    failures = 0;
    CHECK(getrandom(&device.identity, sizeof device.identity, 0) == sizeof device.identity);
    if (!list_files(paths))
        return false;
    lay_out_pages();
    for (unsigned i = 0; i < device.file_count; i++) {
        if (!open_file(&device.files[i]))
            return false;
    }
    for (unsigned i = 0; i < device.file_count; i++) {
        uint64_t previous;
        if (!relabel(&device.files[i], &previous))
            return false;
        device.previous_identity = i == 0 || previous == device.previous_identity ? previous : 0;
    }
    return true;
}

void device_close(void) {
    for (unsigned i = 0; i < device.file_count; i++) {
        if (device.files[i].fd >= 0)
            close(device.files[i].fd);
        free(device.files[i].path);
    }
    free(device.files);
    device = (struct device){0};
}
