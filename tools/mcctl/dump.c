#include "tools/mcctl/dump.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/encode.h"
#include "tools/mcctl/console.h"

#define BUSY_PATIENCE_SECONDS 120
#define BUSY_RETRY_MS 50
#define ITEMS_PER_FLUSH 1024

/* In the file, each item is `cas`, `key_len` and that much of `key`. */
struct record {
    uint64_t cas;
    uint8_t key_len;
    char key[MAX_KEY];
};
#define RECORD_HEAD offsetof(struct record, key)

struct dump {
    pthread_t spooler;
    atomic_bool is_abandoned;

    /* The spooler's, until it has ended. */
    struct wire wire;
    FILE *writer;

    pthread_mutex_t lock; /* for these three */
    pthread_cond_t progress;
    uint64_t items_spooled;
    bool has_ended;

    /* The caller's. */
    FILE *reader;
    uint64_t items_read;
    uint64_t items_ready;
    struct record record;
};

static const char *temporary_folder(void) {
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : P_tmpdir;
}

/* Returns the first line of the list. `hash` is the one order in which the original server does
 * not pass over busy items. It has one crawler, which its own upkeep also uses. */
static struct str begin_listing(struct dump *dump) {
    for (double give_up_at = seconds_now() + BUSY_PATIENCE_SECONDS;; poll(NULL, 0, BUSY_RETRY_MS)) {
        struct str line = wire_ask(&dump->wire, "lru_crawler metadump hash");
        if (str_eq(line, STR("OK")))
            line = wire_line(&dump->wire);
        bool is_busy =
            str_starts_with(line, STR("BUSY")) || str_starts_with(line, STR("ERROR locked"));
        if (!is_busy || seconds_now() > give_up_at || dump->is_abandoned)
            return line;
    }
}

static bool spool_item(struct dump *dump, struct str line) {
    struct record record;
    ssize_t length = percent_decode(line_field(line, STR("key=")), record.key, MAX_KEY);
    if (length <= 0 || !str_to_u64(line_field(line, STR(" cas=")), &record.cas)) {
        wire_fail(&dump->wire, "cannot list its keys: %s", printable(line));
        return false;
    }
    record.key_len = (uint8_t)length;
    fwrite_unlocked(&record, RECORD_HEAD + record.key_len, 1, dump->writer);
    return true;
}

static void publish(struct dump *dump, uint64_t items, bool is_last) {
    if (fflush(dump->writer) != 0 || ferror(dump->writer))
        wire_fail(&dump->wire, "cannot keep its keys in %s: %s", temporary_folder(),
                  strerror(errno));
    pthread_mutex_lock(&dump->lock);
    if (!wire_failed(&dump->wire))
        dump->items_spooled = items;
    dump->has_ended = is_last;
    pthread_cond_signal(&dump->progress);
    pthread_mutex_unlock(&dump->lock);
}

static void *spool(void *argument) {
    struct dump *dump = argument;
    uint64_t items = 0;
    for (struct str line = begin_listing(dump);
         !str_eq(line, STR("END")) && !dump->is_abandoned && spool_item(dump, line);
         line = wire_line(&dump->wire))
        if (++items % ITEMS_PER_FLUSH == 0)
            publish(dump, items, false);
    publish(dump, items, true);
    return NULL;
}

static void open_file(struct dump *dump) {
    struct buf path = {0};
    buf_printf(&path, "%s/mcctl-XXXXXX", temporary_folder());
    int fd = mkstemp(allocated(path.data));
    if (fd < 0 || !(dump->writer = fdopen(fd, "w")) || !(dump->reader = fopen(path.data, "r")))
        die("cannot make a file in %s (set TMPDIR): %s", temporary_folder(), strerror(errno));
    unlink(path.data);
    buf_free(&path);
}

struct dump *dump_open(const struct server *server) {
    struct dump *dump = allocated(malloc(sizeof(*dump)));
    *dump = (struct dump){.lock = PTHREAD_MUTEX_INITIALIZER, .progress = PTHREAD_COND_INITIALIZER};
    open_file(dump);
    wire_open(&dump->wire, server, WIRE_MUST_WORK);
    dump->wire.mode = WIRE_MAY_FAIL; /* Only the caller's thread ends the program. */
    int error = pthread_create(&dump->spooler, NULL, spool, dump);
    if (error)
        die("cannot start a thread: %s", strerror(error));
    return dump;
}

/* False if no more will come. */
static bool await_items(struct dump *dump) {
    pthread_mutex_lock(&dump->lock);
    while (dump->items_spooled == dump->items_read && !dump->has_ended)
        pthread_cond_wait(&dump->progress, &dump->lock);
    dump->items_ready = dump->items_spooled;
    pthread_mutex_unlock(&dump->lock);
    if (dump->items_ready == dump->items_read && wire_failed(&dump->wire))
        die("%s: %s", dump->wire.server->name, dump->wire.problem);
    return dump->items_ready > dump->items_read;
}

bool dump_next(struct dump *dump, struct listed *item) {
    if (dump->items_read == dump->items_ready && !await_items(dump))
        return false;
    struct record *record = &dump->record;
    if (fread_unlocked(record, RECORD_HEAD, 1, dump->reader) != 1 ||
        fread_unlocked(record->key, record->key_len, 1, dump->reader) != 1)
        die("cannot read back the keys in %s: %s", temporary_folder(), strerror(errno));
    dump->items_read++;
    *item = (struct listed){{record->key, record->key_len}, record->cas};
    return true;
}

void dump_close(struct dump *dump) {
    dump->is_abandoned = true;
    pthread_join(dump->spooler, NULL);
    wire_close(&dump->wire);
    fclose(dump->writer);
    fclose(dump->reader);
    free(dump);
}
