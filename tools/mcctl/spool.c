#include "tools/mcctl/spool.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* In the file, each item is one of these, and then its key. */
struct __attribute__((packed)) record {
    uint64_t cas;
    uint64_t expires;
    uint32_t size;
    bool was_read;
    uint8_t key_len;
};

static const char *temporary_folder(void) {
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : P_tmpdir;
}

static _Noreturn void die_of_file(void) {
    die("cannot keep a list of keys in %s (set TMPDIR): %s", temporary_folder(), strerror(errno));
}

void spool_open(struct spool *spool) {
    struct buf path = {0};
    buf_printf(&path, "%s/mcctl-XXXXXX", temporary_folder());
    int fd = mkstemp(allocated(path.data));
    if (fd < 0)
        die_of_file();
    spool->writer = fdopen(fd, "w");
    spool->reader = fopen(path.data, "r");
    unlink(path.data);
    if (!spool->writer || !spool->reader)
        die_of_file();
    buf_free(&path);
}

void spool_close(struct spool *spool) {
    if (spool->writer) {
        fclose(spool->writer);
        fclose(spool->reader);
    }
    spool->writer = spool->reader = NULL;
}

void spool_append(struct spool *spool, const struct listed *item) {
    struct record record = {item->cas, item->expires, (uint32_t)item->size, item->was_read,
                            (uint8_t)item->key.len};
    if (fwrite_unlocked(&record, sizeof(record), 1, spool->writer) != 1 ||
        fwrite_unlocked(item->key.at, item->key.len, 1, spool->writer) != 1)
        die_of_file();
}

void spool_flush(struct spool *spool) {
    if (fflush(spool->writer) != 0)
        die_of_file();
}

struct listed spool_read(struct spool *spool) {
    struct record record;
    if (fread_unlocked(&record, sizeof(record), 1, spool->reader) != 1 ||
        fread_unlocked(spool->key, record.key_len, 1, spool->reader) != 1)
        die_of_file();
    return (struct listed){
        {spool->key, record.key_len}, record.cas, record.size, record.expires, record.was_read};
}
