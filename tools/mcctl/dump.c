#include "tools/mcctl/dump.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/encode.h"
#include "tools/mcctl/login.h"

#define BUSY_PATIENCE_SECONDS 120
#define BUSY_RETRY_MS 50
#define ITEMS_PER_FLUSH 1024

struct dump {
    pthread_t spooler;
    atomic_bool is_abandoned;
    const struct server *server; /* NULL if there is nothing to list */
    struct spool spool;
    struct wire wire; /* the spooler's, until it has ended */

    pthread_mutex_t lock; /* for these three */
    pthread_cond_t progress;
    uint64_t items_spooled;
    bool has_ended;

    /* The caller's. */
    struct wire *owner;
    uint64_t items_read;
    uint64_t items_ready;
};

/* Returns the first line of the list. The original memcached skips busy items in every order but
 * `hash`. It has one crawler, which its own upkeep also uses, so it may have to be asked again. */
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

/* If the field starts with `name`, leaves only its value. */
ALWAYS_INLINE bool take_name(struct str *field, struct str name) {
    bool matches = str_starts_with(*field, name);
    *field = str_skip(*field, matches ? name.len : 0);
    return matches;
}

/* A line is "key=K exp=E la=L cas=C fetch=yes|no cls=N size=S", and may have further fields. */
static bool spool_item(struct dump *dump, struct str line) {
    char key[MAX_KEY];
    ssize_t length = 0;
    struct listed item = {0};
    bool has_cas = false;
    for (struct str rest = line, field; (field = str_token(&rest)).len > 0;) {
        if (take_name(&field, STR("key=")))
            length = percent_decode(field, key, sizeof(key));
        else if (take_name(&field, STR("cas=")))
            has_cas = str_to_u64(field, &item.cas);
        else if (take_name(&field, STR("exp=")))
            str_to_u64(field, &item.expires); /* -1, for never, leaves it 0 */
        else if (take_name(&field, STR("size=")))
            str_to_u64(field, &item.size);
        else
            item.was_read |= str_eq(field, STR("fetch=yes"));
    }
    if (length <= 0 || !has_cas) {
        wire_fail(&dump->wire, "cannot list its keys: %s", printable(line));
        return false;
    }
    item.key = (struct str){key, (size_t)length};
    spool_append(&dump->spool, &item);
    return true;
}

static void publish(struct dump *dump, uint64_t items, bool is_last) {
    spool_flush(&dump->spool);
    pthread_mutex_lock(&dump->lock);
    dump->items_spooled = items;
    dump->has_ended = is_last;
    pthread_cond_signal(&dump->progress);
    pthread_mutex_unlock(&dump->lock);
}

static void *run_spooler(void *argument) {
    struct dump *dump = argument;
    uint64_t items = 0;
    if (dump->server) {
        login_open(&dump->wire, dump->server, WIRE_MAY_FAIL);
        for (struct str line = begin_listing(dump);
             !str_eq(line, STR("END")) && !dump->is_abandoned && spool_item(dump, line);
             line = wire_line(&dump->wire))
            if (++items % ITEMS_PER_FLUSH == 0)
                publish(dump, items, false);
    }
    publish(dump, items, true);
    return NULL;
}

struct dump *dump_open(struct wire *owner) {
    struct dump *dump = allocated(malloc(sizeof(*dump)));
    *dump = (struct dump){.server = wire_failed(owner) ? NULL : owner->server,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .progress = PTHREAD_COND_INITIALIZER,
                          .owner = owner};
    spool_open(&dump->spool);
    int error = pthread_create(&dump->spooler, NULL, run_spooler, dump);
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
    if (dump->items_ready > dump->items_read)
        return true;
    wire_share_failure(dump->owner, &dump->wire);
    return false;
}

bool dump_next(struct dump *dump, struct listed *item) {
    if (dump->items_read == dump->items_ready && !await_items(dump))
        return false;
    *item = spool_read(&dump->spool);
    dump->items_read++;
    return true;
}

void dump_close(struct dump *dump) {
    dump->is_abandoned = true;
    pthread_join(dump->spooler, NULL);
    wire_close(&dump->wire);
    spool_close(&dump->spool);
    free(dump);
}
