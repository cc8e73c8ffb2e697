/* cache.h: every cache operation, for every protocol. The engine's one public header.
 *
 * Some words that the engine uses throughout: an item is a key with its value. A stripe is one
 * lock, and all the keys that hash to it. A linked item is one that the table leads to. A pin keeps
 * a large value in place while it is sent.
 *
 * Threads: call from any thread, passing that thread's own cache_ctx.
 * Locks:   none is held on entry or return.
 * Memory:  a request is borrowed for the call.
 * Waiting: any operation on a key may return CACHE_WAIT, with the reason in the client's `wait`. It
 *          has then changed nothing, and must be repeated later. base/wait.h explains this.
 * Expiry:  an `exptime` is 0 for never, negative for already, up to 30 days for seconds from now,
 *          and otherwise a Unix time. */
#pragma once

#include <sys/uio.h>

#include "base/stats.h"
#include "base/str.h"
#include "base/wait.h"
#include "engine/flash/client.h"

#define CACHE_KEY_MAX 250
#define CACHE_RELATIVE_MAX (30L * 24 * 60 * 60)
/* The most keys that cache_prefetch() takes at once. */
#define CACHE_BATCH 64

struct buf;
struct cache_ctx;
struct settings;
struct item;
struct piece;

enum cache_status {
    CACHE_OK,
    CACHE_NOT_FOUND,
    CACHE_NOT_STORED, /* the store's mode did not allow it */
    CACHE_EXISTS,     /* the CAS did not match */
    CACHE_NOT_NUMERIC,
    CACHE_TOO_LARGE,
    CACHE_NO_MEMORY,
    CACHE_WAIT,
};

/* Starting and stopping. Call these while no other thread uses the cache. */

/* Opens the cache that `settings` describes, with contexts for `threads` threads. */
bool cache_open(unsigned threads);
/* Then opens its flash tier, if it has one. Logs why it failed. */
bool cache_open_flash(void);
void cache_close(void);
struct cache_ctx *cache_context(unsigned thread);

/* Warm restart, while no other thread uses the cache. Each logs what it did, or why it failed.
 * cache_load() fails only if the path can never be saved to; a missing or damaged file is a cold
 * start. Saving may empty the cache. */
bool cache_load(struct cache_ctx *ctx, const char *path);
bool cache_save(struct cache_ctx *ctx, const char *path);
/* Whether cache_load() would accept what is at the path. Changes nothing, and needs no cache. */
bool cache_can_load(const char *path);

/* The counters of the context's thread, for the layers above to count in too. */
struct stats *cache_stats(struct cache_ctx *ctx);

/* Clients */

/* Whom the operations are for. It belongs to one thread. */
struct cache_client {
    int id;              /* names it in events */
    struct waker *waker; /* NULL if it cannot wait: a store then fails instead */
    size_t room;         /* a value longer than this has to wait for buffer space */
    struct wait wait;
    struct flash_client flash;
};

/* Begins a turn: names the client that the next operations are for, and reads the clock once for
 * all of them. Returns that time in milliseconds. Call it after their requests have arrived.
 * `client` is NULL for the server's own work. */
uint64_t cache_begin(struct cache_ctx *ctx, struct cache_client *client);

/* What cache_begin() last returned. */
uint64_t cache_now_ms(const struct cache_ctx *ctx);

/* Chores are work that the thread's next operations would do on their way, such as compressing new
 * values and making room ahead of need. Done once the replies are sent, they hold up no client. As
 * a rule each takes some microseconds. */
bool cache_has_chores(const struct cache_ctx *ctx);
void cache_do_chore(struct cache_ctx *ctx);

/* Says whether requests take all of the thread's time. It then compresses less; see
 * engine/compress/overload.h. */
void cache_set_overloaded(struct cache_ctx *ctx, bool overloaded);

/* The client is idle; or it has gone, perhaps in the middle of a wait. */
void cache_client_end(struct cache_ctx *ctx, struct cache_client *client);

/* Keys */

struct cache_key {
    struct str name; /* 1 to CACHE_KEY_MAX bytes of any value */
    uint64_t hash;
    uint8_t *hint; /* where cache_prefetch() has probably found it in the table, or NULL */
    /* What its operation will probably read first: the item in that slot, or else a bucket. It is
     * only ever prefetched. */
    uintptr_t wanted_next;
    size_t size_bound; /* with a hint: that item is smaller than this, unless it is very large */
};

uint64_t cache_hash(struct str name);

static inline struct cache_key cache_key(struct str name) {
    return (struct cache_key){.name = name, .hash = cache_hash(name)};
}

/* How much of an item cache_prefetch() fetches. That is all of a small one. */
#define CACHE_ITEM_HEAD (2 * CACHE_LINE)

/* Fetches the buckets of these keys into the processor's cache, and then the heads of their items,
 * all at once, so that their misses overlap. It leaves a `hint` in each key, which spares the
 * operation its search. The operations check the hint, so the cache may change in between. */
void cache_prefetch(const struct cache_ctx *ctx, struct cache_key *const *keys, size_t count);

/* The next two are for a key whose turn is about to come. */

/* Brings that head from the processor's second-level cache to the first. It also makes up for a
 * prefetch that was lost. */
static inline void cache_prefetch_closer(const struct cache_key *key) {
    __builtin_prefetch((const void *)key->wanted_next);
    __builtin_prefetch((const void *)(key->wanted_next + CACHE_LINE - 1));
}

/* Fetches what follows the head. A whole batch of longer items would be more than the processor can
 * fetch at once. Past a kilobyte, its own prefetcher takes over. */
static inline void cache_prefetch_rest(const struct cache_key *key) {
    if (likely(key->size_bound <= CACHE_ITEM_HEAD) || !key->hint)
        return;
    size_t end = MIN(key->size_bound, KB + CACHE_ITEM_HEAD);
    for (size_t at = CACHE_ITEM_HEAD; at <= end; at += CACHE_LINE)
        __builtin_prefetch((const void *)(key->wanted_next + at));
}

/* Items */

/* All about an item but its value. */
struct cache_item {
    struct str key;
    uint64_t cas;
    uint64_t expires; /* for cache_ttl() and cache_expiry_date() */
    uint32_t flags;
    uint32_t length; /* of the value */
    uint32_t idle;   /* seconds since it was last used */
    uint32_t size;   /* header, key and value */
    unsigned group;  /* its size group */
    bool fetched, stale, token_sent, binary_key;
    uint64_t flash_address; /* in a walk, where a flashed item lies; otherwise 0 */
};

/* Seconds left, or -1 for never. */
int64_t cache_ttl(const struct cache_ctx *ctx, uint64_t expires);
/* As a Unix time, or 0 for never. */
int64_t cache_expiry_date(uint64_t expires);

/* Values on their way out */

/* A shorter value is copied: that costs less than a pin, with its second visit to the lock. */
#define CACHE_PIN_MIN (8 * KB)

/* A value that was read, as a series of segments. It needs no lock.
 *
 * If `pinned` is NULL, `segment` is the whole value. It lies in a buffer of the thread's, until the
 * thread's next operation. Otherwise the value lies in the cache, and stays as it is and where it
 * is until cache_unpin(), even if its key is overwritten or evicted. All its readers share it. */
struct cache_value {
    struct str segment; /* `at` is NULL after the last */
    const struct piece *next;
    const struct item *pinned;
};

void cache_value_next(struct cache_value *value);
/* Copies the current segment and all that follow, and returns the end of the copy. */
char *cache_value_copy(const struct cache_value *value, char *out);

/* Asks to keep a pin while its client waits, as when the socket is full. If this returns false, the
 * caller must copy the value and unpin it first: pins that stay may hold only a share of the
 * cache's memory. */
bool cache_keep_pin(const struct cache_ctx *ctx, const struct cache_value *value);
/* Whether stores are waiting, or evicting, for lack of the memory that such pins hold. */
bool cache_needs_pinned_memory(uint64_t now_ms);
/* Does nothing to a value that is not pinned. */
void cache_unpin(struct cache_ctx *ctx, const struct cache_value *value);

/* Reading */

struct cache_hit {
    /* Its `fetched`, `idle` and `token_sent` are from before this request. */
    struct cache_item item;
    struct cache_value value; /* if the request asked for it; the caller unpins it */
    uint64_t earlier_expires; /* before this request's touch */
    /* This client "wins": it alone is told to fetch a fresh value, so that the others need not all
     * ask the database at once. */
    bool won;
};

struct get_req {
    const struct cache_key *key;
    bool with_value;
    bool touch;   /* set the expiry to `exptime` */
    bool create;  /* on a miss, store an empty value until `create_exptime`, and win */
    bool recache; /* win if it expires before `recache_exptime` */
    bool recache_after_touch;
    bool may_win;   /* win if it is stale */
    bool peek;      /* leave no trace of the access */
    bool uncounted; /* neither a hit nor a miss in the statistics */
    bool binary_key;
    bool misses_as_get; /* a touch that misses counts in get_misses */
    int64_t exptime, create_exptime, recache_exptime;
    uint64_t new_cas; /* for a created item; 0 lets the cache choose, here and below */
};

/* Fills in `hit` if it returns CACHE_OK. */
enum cache_status cache_get(struct cache_ctx *ctx, const struct get_req *req,
                            struct cache_hit *hit);

/* The quickest way to a hit on a prefetched key. Its value is copied only once, from the item to
 * wherever the caller wants it.
 *
 * cache_glimpse() returns true if the key's hint leads to a small, plain, live item. The value of
 * `hit` then lies in the cache, where another thread may be changing it. The caller copies what it
 * needs, and must then call cache_confirm(). If that returns true, the copy is good and the get has
 * taken place. After a false from either, nothing has happened: the caller throws its copy away,
 * and calls cache_get(). */

/* No value that is glimpsed is longer. */
#define CACHE_GLIMPSE_MAX (4 * KB)

/* What the first call passes on to the second. Only the engine looks inside. */
struct cache_glimpse {
    struct item *item;
    uint32_t version, history;
};

bool cache_glimpse(struct cache_ctx *ctx, const struct cache_key *key, struct cache_hit *hit,
                   struct cache_glimpse *glimpse);
bool cache_confirm(struct cache_ctx *ctx, const struct cache_key *key, const struct cache_hit *hit,
                   const struct cache_glimpse *glimpse);

/* A get with `touch`, for a caller that wants nothing of the item. */
enum cache_status cache_touch(struct cache_ctx *ctx, const struct cache_key *key, int64_t exptime);

/* Writing */

/* The item after a change that succeeded. */
struct cache_result {
    uint64_t cas;
    uint64_t expires;
    uint64_t number;          /* after cache_arith() */
    uint64_t earlier_expires; /* before cache_arith()'s touch */
    uint32_t length;
};

enum store_mode { STORE_SET, STORE_ADD, STORE_REPLACE, STORE_APPEND, STORE_PREPEND };

struct cache_upload;

struct store_req {
    const struct cache_key *key;
    struct str value;
    struct cache_upload *upload; /* if given, it has the value's bytes in place of `value.at` */
    enum store_mode mode;
    uint32_t flags;
    int64_t exptime;
    uint64_t cas, new_cas;
    bool compare;      /* store only if the item's CAS is `cas` */
    bool accept_older; /* or if that is higher, and then mark it stale */
    bool create;       /* appending or prepending to nothing stores the value */
    /* If the store fails, remove the old value, as a failed set always does. */
    bool failure_deletes;
    bool binary_key;
};

static inline bool store_extends(const struct store_req *req) {
    return req->mode == STORE_APPEND || req->mode == STORE_PREPEND;
}

/* Whether a value of this length can be stored. Known before the value has arrived. */
bool cache_fits(size_t key_length, uint64_t value_length, uint32_t flags);

/* Reads no byte of a value that does not fit. A plain set that fails removes the old value, so that
 * nobody takes it for the current one. */
enum cache_status cache_store(struct cache_ctx *ctx, const struct store_req *req,
                              struct cache_result *result);

/* Values on their way in */

/* An item that is not in the table yet, so that a large value can be read straight into it. */
struct cache_upload {
    struct item *item; /* NULL once a store has taken it */
    size_t length;
};

/* Allocates an item for the value of `req`. Returns false if the store must do without: uploads may
 * hold only a share of the cache's memory. */
bool cache_upload_begin(struct cache_ctx *ctx, const struct store_req *req,
                        struct cache_upload *upload);
/* The item's segments, which the caller may write. */
struct cache_value cache_upload_value(const struct cache_upload *upload);
/* Frees the item, unless a store has taken it. */
void cache_upload_end(struct cache_ctx *ctx, struct cache_upload *upload);

/* Counters and deletion */

struct arith_req {
    const struct cache_key *key;
    uint64_t delta, initial;
    uint64_t cas, new_cas; /* a `cas` of 0 is not compared */
    int64_t exptime, create_exptime;
    bool decrement;
    bool touch;  /* set the expiry to `exptime` */
    bool create; /* on a miss, store `initial` until `create_exptime` */
    bool binary_key;
};

enum cache_status cache_arith(struct cache_ctx *ctx, const struct arith_req *req,
                              struct cache_result *result);

struct delete_req {
    const struct cache_key *key;
    uint64_t cas, new_cas;
    int64_t exptime;
    uint32_t flags;
    bool compare;
    bool invalidate;     /* keep the item, but stale and with a new CAS */
    bool touch;          /* and with the expiry `exptime` */
    bool empty;          /* keep the key, with no value and with `flags` and `exptime` */
    const char *command; /* what watchers call it; NULL for "delete" */
};

enum cache_status cache_delete(struct cache_ctx *ctx, const struct delete_req *req);

/* flush_all. At `exptime`, or at once if that is 0, every item stored until then dies. It replaces
 * any pending flush. Returns false under -F, which forbids flushes. */
bool cache_flush(struct cache_ctx *ctx, int64_t exptime);

/* Walking */

/* How far a walk has come. A zeroed cursor stands at the start. It owns nothing, so a walk may be
 * abandoned. */
struct cache_cursor {
    uint32_t stripe;
    uint32_t position;
};

/* Runs under the item's lock, so it must be quick. Returns true to have the item deleted. */
typedef bool cache_visitor(void *context, const struct cache_item *item);

/* Shows the visitor the next few hundred live items, and returns false when there are no more.
 * A key that is live throughout a walk is shown exactly once, and no key twice, however the table
 * grows and items move meanwhile. It may stop early, and leave the client with WAIT_DISK. */
bool cache_walk(struct cache_ctx *ctx, struct cache_cursor *cursor, cache_visitor *visit,
                void *context);

/* Events */

enum cache_event_kind {
    EVENT_LOOKUP = 1 << 0,         /* any operation's search for its key */
    EVENT_GET = 1 << 1,            /* a counted read */
    EVENT_STORE = 1 << 2,          /* cache_store(), whatever came of it */
    EVENT_DELETE = 1 << 3,         /* cache_delete() but for invalidations, whatever came of it */
    EVENT_EVICT = 1 << 4,          /* a live item went to make room */
    EVENT_CHANGE = 1 << 5,         /* any attempt to change a key, once it has had its effect */
    EVENT_FLUSH = 1 << 6,          /* a flush was scheduled, or took effect */
    EVENT_SAMPLE = 1 << 7,         /* one operation in about CACHE_SAMPLE_INTERVAL, at random */
    EVENT_LINK = 1 << 8,           /* an item entered the cache, or took a new size */
    EVENT_UNLINK = 1 << 9,         /* an item left it, or gave up its old size */
    EVENT_FLASH_WRITE = 1 << 10,   /* an item moved to flash */
    EVENT_COMPACT_START = 1 << 11, /* a flash page is about to be compacted */
    EVENT_COMPACT_END = 1 << 12,
};

#define CACHE_SAMPLE_INTERVAL 128

enum cache_lookup { LOOKUP_FOUND, LOOKUP_ABSENT, LOOKUP_EXPIRED, LOOKUP_FLUSHED };

struct cache_event {
    enum cache_event_kind kind;
    int client;
    struct str key;
    const struct cache_item *item;   /* the key's live item, or NULL */
    enum cache_lookup lookup;        /* EVENT_LOOKUP */
    enum cache_status status;        /* EVENT_STORE and EVENT_DELETE */
    unsigned group;                  /* EVENT_STORE: of the item, or of the value refused */
    const struct store_req *store;   /* EVENT_STORE */
    const struct delete_req *delete; /* EVENT_DELETE, and the EVENT_CHANGE of a deletion */
    size_t length;                   /* EVENT_SAMPLE, which has no `item`: of the value */
    int64_t delay;                   /* EVENT_FLUSH: seconds until it takes effect */
    uint32_t flash_page;             /* EVENT_COMPACT_START and EVENT_COMPACT_END */
};

/* Runs on the thread that caused the event, before the operation returns and with no item locked.
 * So two threads' events about one key may arrive in either order. */
typedef void cache_observer(struct cache_ctx *ctx, const struct cache_event *event);

/* Sets which kinds of event go to the observer; 0 for none. At any time, for a few observers. */
void cache_observe(cache_observer *observer, unsigned kinds);

/* Memory */

/* Does one short step of background work, and returns whether there is more to do now. */
bool cache_upkeep(struct cache_ctx *ctx);

/* Any thread may call the waker when upkeep should run soon. Set it before those threads start. */
void cache_set_upkeep_waker(struct waker *waker);

/* Has the crawler, which frees dead items in the background, look at every page soon, even if it
 * has used up its allowance of work. */
void cache_crawl(void);

/* The limits between which cache_set_limit() works. Upkeep gives back what exceeds a new limit. */
size_t cache_limit_min(void);
size_t cache_limit_max(void);
void cache_set_limit(size_t bytes);

struct cache_usage {
    uint64_t
        /* What counts against the limit: the items' chunks, the table, dictionaries and the flash
         * tier's RAM. */
        used_bytes;
    uint64_t page_size;
    uint64_t resident_bytes; /* of pages */
    uint64_t pooled_pages;
    uint64_t table_bytes;
    uint64_t table_slots;
    bool table_resizing;
    bool crawling;
    struct {
        uint64_t chunk_size; /* the largest in the group */
        uint64_t pages, chunks, free_chunks;
        uint32_t evicted_idle; /* seconds for which the last item evicted had gone unused */
    } groups[STAT_GROUPS];
};

void cache_usage(struct cache_usage *usage);

/* The flash tier. A request for a flashed item waits with WAIT_DISK, and so does a store while the
 * disk is behind. For a client without a waker, the operation blocks instead. */

/* Whether the ext_ options of `next` can work. Needs no open cache. */
bool cache_check_flash(const struct settings *next, struct buf *why);

/* For a thread whose clients have wakers. The engine calls `schedule` to have cache_disk_submit()
 * called soon. Returns a descriptor, or -1 if there is no flash tier. Call cache_disk_collect()
 * whenever something is written to that, and once a second. */
int cache_disk_attach(struct cache_ctx *ctx, void (*schedule)(void *context), void *context);
/* Starts the reads that are wanted. Returns the bytes that the thread's reads hold. */
size_t cache_disk_submit(struct cache_ctx *ctx);
/* Wakes the clients whose wait for the disk has ended. */
void cache_disk_collect(struct cache_ctx *ctx);

/* Call it after WAIT_DISK with the keys of the client's next requests, so that their reads start
 * together with the one that it waits for. Only a hint. */
void cache_read_ahead(struct cache_ctx *ctx, const struct cache_key *const *keys, size_t count);

/* For a client that has reads, and now waits for something else than the disk. Others may then take
 * their memory. */
void cache_client_pause(struct cache_ctx *ctx, struct cache_client *client);

static inline bool cache_client_has_reads(const struct cache_client *client) {
    return client->flash.reads.count > 0;
}

/* All zeros without a flash tier. */
struct cache_flash_usage {
    uint64_t page_size, pages, free_pages, page_allocs;
    uint64_t items, bytes, fragmented_bytes;
    uint64_t index_bytes, index_percent; /* the percentage is of the index's limit */
    uint64_t queued;                     /* reads and writes */
    uint64_t io_errors;
};

struct cache_flash_usage cache_flash_usage(void);

struct cache_flash_page {
    uint64_t version; /* rises with each page that is opened; 0 if it is free */
    uint64_t bytes;
};

/* They are numbered from 0. False beyond the last. */
bool cache_flash_page(uint32_t number, struct cache_flash_page *page);

/* Reserves, and what other limits would do */

#define CACHE_RESERVES_MAX 64

/* Whether the --reserve options of `next` are well formed and fit its limit. Needs no open cache.
 */
bool cache_check_reserves(const struct settings *next, struct buf *why);
/* Puts into force what settings.reserves now says, if it passes that check. */
void cache_apply_reserves(void);
/* The lowest limit that has room for the reserves in force. */
size_t cache_limit_for_reserves(void);

struct cache_reserve {
    char prefix[CACHE_KEY_MAX];
    size_t prefix_length;
    uint64_t size;
    uint64_t bytes, items, evictions;
};

/* They are numbered from 0. False beyond the last. */
bool cache_reserve(unsigned number, struct cache_reserve *reserve);

#define CACHE_SIZING_POINTS 8

struct cache_sizing {
    uint64_t megabytes; /* the present limit */
    uint64_t gets;
    unsigned count; /* 0 if there have been too few gets to tell */
    /* In rising order: how many of the gets would have hit under another limit. */
    struct cache_sizing_point {
        uint64_t megabytes, hits;
    } points[CACHE_SIZING_POINTS];
};

void cache_sizing(struct cache_sizing *sizing);

/* For `stats reset`: restarts the counting of the two reports above. */
void cache_reset_stats(void);

/* Checks that table, items, pages and counters agree, and that nothing is pinned or has leaked.
 * Returns NULL or the first fault. For tests, while no other thread uses the cache. */
const char *cache_verify(void);
