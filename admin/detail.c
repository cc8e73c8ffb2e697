#include "admin/detail.h"

#include <inttypes.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "base/encode.h"
#include "base/settings.h"
#include "cache.h"

/* Clients choose the prefixes, so their number needs a bound. */
#define PREFIXES_MAX 4096

struct prefix {
    struct str name;
    uint64_t gets, hits, sets, deletes;
    char bytes[];
};

/* Taken under an item's lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *tree;
static size_t prefix_count;

static int compare_prefixes(const void *left, const void *right) {
    struct str a = ((const struct prefix *)left)->name;
    struct str b = ((const struct prefix *)right)->name;
    int order = memcmp(a.at, b.at, MIN(a.len, b.len));
    return order != 0 ? order : (int)a.len - (int)b.len;
}

static struct prefix *find_or_add(struct str name) {
    struct prefix **found = tfind(&(struct prefix){.name = name}, &tree, compare_prefixes);
    if (found)
        return *found;
    struct prefix *prefix =
        prefix_count < PREFIXES_MAX ? calloc(1, sizeof *prefix + name.len) : NULL;
    if (!prefix)
        return NULL;
    prefix->name = (struct str){memcpy(prefix->bytes, name.at, name.len), name.len};
    if (!tsearch(prefix, &tree, compare_prefixes)) {
        free(prefix);
        return NULL;
    }
    prefix_count++;
    return prefix;
}

static void count_request(struct cache_ctx *ctx, const struct cache_event *event) {
    struct str rest = event->key;
    struct str name = str_cut(&rest, (char)settings.stat_key_prefix);
    if (name.len == event->key.len)
        return;
    pthread_mutex_lock(&lock);
    struct prefix *prefix = find_or_add(name);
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

static void put_prefix(const void *node, VISIT visit, void *out) {
    const struct prefix *prefix = *(const struct prefix *const *)node;
    if (visit != postorder && visit != leaf) /* twalk's postorder is between the two subtrees */
        return;
    buf_put(out, STR("PREFIX "));
    percent_escape(out, prefix->name);
    buf_printf(out, " get %" PRIu64 " hit %" PRIu64 " set %" PRIu64 " del %" PRIu64 "\r\n",
               prefix->gets, prefix->hits, prefix->sets, prefix->deletes);
}

void detail_dump(struct buf *out) {
    pthread_mutex_lock(&lock);
    twalk_r(tree, put_prefix, out);
    pthread_mutex_unlock(&lock);
    buf_put(out, STR("END\r\n"));
}

void detail_reset(void) {
    pthread_mutex_lock(&lock);
    tdestroy(tree, free);
    tree = NULL;
    prefix_count = 0;
    pthread_mutex_unlock(&lock);
}
