#include "admin/slowlog.h"

#include <inttypes.h>
#include <pthread.h>

#include "base/clock.h"
#include "base/encode.h"

#define ENTRIES 128

/* The key stands first in `text`, as it is, and the line follows it. */
struct entry {
    struct buf text;
    size_t key_length;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct entry entries[ENTRIES];
static uint64_t newest_id;

static void describe(const struct session *session, const struct slow_command *command,
                     struct buf *line) {
    buf_printf(line, "time=%" PRId64 " duration_us=%" PRIu64 " command=%s reason=%s",
               clock_wall_us() / 1000000, command->ns / 1000, command->name, command->reason);
    if (command->key.len > 0) {
        buf_put(line, STR(" key="));
        percent_escape(line, command->key);
    }
    session_describe(session, line);
}

void slowlog_add(const struct session *session, const struct slow_command *command) {
    struct entry entry = {.key_length = command->key.len};
    buf_put(&entry.text, command->key);
    describe(session, command, &entry.text);
    if (!entry.text.failed) {
        pthread_mutex_lock(&lock);
        struct entry *oldest = &entries[++newest_id % ENTRIES];
        struct entry replaced = *oldest;
        *oldest = entry;
        entry = replaced;
        pthread_mutex_unlock(&lock);
    }
    buf_free(&entry.text);
}

void slowlog_list(const struct rights *rights, slowlog_visitor *visit, void *context) {
    pthread_mutex_lock(&lock);
    for (uint64_t id = newest_id; id > 0 && id + ENTRIES > newest_id; id--) {
        const struct entry *entry = &entries[id % ENTRIES];
        if (rights_can_read(rights, (struct str){entry->text.data, entry->key_length}))
            visit(context, id, str_skip(buf_str(&entry->text), entry->key_length));
    }
    pthread_mutex_unlock(&lock);
}

void slowlog_reset(void) {
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < ENTRIES; i++)
        buf_free(&entries[i].text);
    newest_id = 0;
    pthread_mutex_unlock(&lock);
}
