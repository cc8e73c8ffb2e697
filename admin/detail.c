#include "admin/detail.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/encode.h"
#include "base/settings.h"
#include "cache.h"

/* Clients choose the prefixes, so their number needs a bound. Guessed ones have a bound of their
 * own, so that they cannot crowd out those which the delimiter marks. */
#define MARKED_MAX 4096
#define GUESSED_MAX 1024
#define GUESSED_WORDS_MAX 3

struct prefix {
    struct str name; /* with the delimiter or dot that ends it */
    uint64_t gets, hits, sets, deletes;
    char bytes[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct prefix *prefixes[MARKED_MAX + GUESSED_MAX]; /* sorted by name */
static size_t prefix_count, guessed_count;

/* Finding a key's prefix. Each of these returns its length, or 0 if there is none. */

static size_t through_delimiter(struct str key, size_t from) {
    const char *end = memchr(key.at + from, (int)settings.stat_key_prefix, key.len - from);
    return end ? (size_t)(end + 1 - key.at) : 0;
}

static bool is_in_word(char byte) {
    return (ascii_lower(byte) >= 'a' && ascii_lower(byte) <= 'z') || byte == '_' || byte == '-';
}

/* For a key that has nothing before a delimiter. Its prefix is its first few dotted words, as in
 * PHP's `memc.sess.key.`, after a field between two delimiters, as in Django's `:1:views.`. */
static size_t guess_prefix(struct str key) {
    char delimiter = (char)settings.stat_key_prefix;
    size_t length = key.at[0] == delimiter ? MAX(through_delimiter(key, 1), 1) : 0;
    for (int words = 0; words < GUESSED_WORDS_MAX; words++) {
        size_t end = length;
        while (end < key.len && key.at[end] != delimiter && is_in_word(key.at[end]))
            end++;
        if (end == length || end == key.len)
            break;
        if (key.at[end] != '.')
            return key.at[end] == delimiter ? end + 1 : length;
        length = end + 1;
    }
    return length;
}

/* Counting */

/* Under the lock. NULL if there is no room for another. */
static struct prefix *find_or_add(struct str name, bool guessed) {
    size_t place = 0;
    for (size_t end = prefix_count; place < end;) {
        size_t middle = (place + end) / 2;
        int order = str_compare(prefixes[middle]->name, name);
        if (order == 0)
            return prefixes[middle];
        if (order < 0)
            place = middle + 1;
        else
            end = middle;
    }
    bool has_room =
        guessed ? guessed_count < GUESSED_MAX : prefix_count - guessed_count < MARKED_MAX;
    struct prefix *prefix = has_room ? calloc(1, sizeof *prefix + name.len) : NULL;
    if (!prefix)
        return NULL;
    prefix->name = (struct str){memcpy(prefix->bytes, name.at, name.len), name.len};
    memmove(prefixes + place + 1, prefixes + place,
            (prefix_count - place) * sizeof(struct prefix *));
    prefix_count++;
    guessed_count += guessed;
    return prefixes[place] = prefix;
}

static void count_request(struct cache_ctx *ctx, const struct cache_event *event) {
    size_t length = through_delimiter(event->key, 0);
    bool guessed = length <= 1;
    if (guessed)
        length = guess_prefix(event->key);
    if (length == 0)
        return;
    pthread_mutex_lock(&lock);
    struct prefix *prefix = find_or_add((struct str){event->key.at, length}, guessed);
    if (prefix) {
        prefix->gets += event->kind == EVENT_GET;
        prefix->hits += event->kind == EVENT_GET && event->item;
        prefix->sets += event->kind == EVENT_STORE;
        prefix->deletes += event->kind == EVENT_DELETE;
    } else {
        stat_inc(cache_stats(ctx), detail_skipped);
    }
    pthread_mutex_unlock(&lock);
}

void detail_enable(bool on) {
    pthread_mutex_lock(&lock);
    settings.detail_enabled = on;
    cache_observe(count_request, on ? EVENT_GET | EVENT_STORE | EVENT_DELETE : 0);
    pthread_mutex_unlock(&lock);
}

bool detail_switch(struct str word) {
    bool known = str_is(word, "on") || str_is(word, "off");
    if (known)
        detail_enable(str_is(word, "on"));
    return known;
}

/* Reporting */

static void put_prefix(struct buf *out, const struct prefix *prefix) {
    struct str name = prefix->name;
    name.len -= name.len > 1 && name.at[name.len - 1] == (char)settings.stat_key_prefix;
    buf_put(out, STR("PREFIX "));
    percent_escape(out, name);
    buf_printf(out, " get %" PRIu64 " hit %" PRIu64 " set %" PRIu64 " del %" PRIu64 "\r\n",
               prefix->gets, prefix->hits, prefix->sets, prefix->deletes);
}

void detail_dump(struct buf *out, const struct rights *rights) {
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < prefix_count; i++) {
        if (rights_can_read(rights, prefixes[i]->name))
            put_prefix(out, prefixes[i]);
    }
    pthread_mutex_unlock(&lock);
    buf_put(out, STR("END\r\n"));
}

void detail_reset(void) {
    pthread_mutex_lock(&lock);
    while (prefix_count > 0)
        free(prefixes[--prefix_count]);
    guessed_count = 0;
    pthread_mutex_unlock(&lock);
}
