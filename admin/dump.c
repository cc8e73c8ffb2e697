#include "admin/dump.h"

#include "admin/job.h"
#include "base/clock.h"
#include "base/encode.h"

/* What follows the key in a metadump line: its words, and eight numbers. */
#define META_FIELDS_MAX (96 + 8 * U64_DIGITS)

/* Room for the items of one call of cache_walk(), unless their keys are very long. */
#define COPIES_BYTES (64 * KB)

#define PUT(at, literal) mempcpy(at, literal, sizeof(literal) - 1)

struct dump {
    struct job job;
    const struct format *format;
    struct cache_cursor cursor;
    uint64_t groups;
    uint64_t left; /* of the limit */
    uint64_t flash_page_size;
    /* For the step in progress. */
    struct buf *out;
    struct buf copies; /* of the items found: each is a struct cache_item, and then its key */
    uint64_t now;      /* as a Unix time */
};

static _Atomic unsigned running;

static void put_meta_line(const struct dump *dump, const struct cache_item *item) {
    buf_put(dump->out, STR("key="));
    percent_encode(dump->out, item->key);
    char *start = buf_reserve(dump->out, META_FIELDS_MAX);
    if (!start)
        return;
    uint64_t expiry = (uint64_t)cache_expiry_date(item->expires);
    char *at = expiry ? format_u64(PUT(start, " exp="), expiry) : PUT(start, " exp=-1");
    at = format_u64(PUT(at, " la="), dump->now - MIN(item->idle, dump->now));
    at = format_u64(PUT(at, " cas="), item->cas);
    at = item->fetched ? PUT(at, " fetch=yes") : PUT(at, " fetch=no");
    at = format_u64(PUT(at, " cls="), item->group);
    at = format_u64(PUT(at, " size="), item->size);
    at = format_u64(PUT(at, " flags="), item->flags);
    if (item->flash_address != 0) {
        at = format_u64(PUT(at, " ext_page="), item->flash_address / dump->flash_page_size);
        at = format_u64(PUT(at, " ext_offset="), item->flash_address % dump->flash_page_size);
    }
    at = PUT(at, " \n");
    dump->out->len += (size_t)(at - start);
}

static void put_mg_line(const struct dump *dump, const struct cache_item *item) {
    buf_put(dump->out, STR("mg "));
    if (item->binary_key || !key_is_word(item->key)) {
        base64_encode(dump->out, item->key);
        buf_put(dump->out, STR(" b"));
    } else {
        buf_put(dump->out, item->key);
    }
    buf_put(dump->out, STR("\r\n"));
}

/* Clients use these keys as they stand, so only those that would break the line are escaped. */
static void put_classic_line(const struct dump *dump, const struct cache_item *item) {
    buf_put(dump->out, STR("ITEM "));
    if (key_is_word(item->key))
        buf_put(dump->out, item->key);
    else
        percent_escape(dump->out, item->key);
    buf_put(dump->out, STR(" ["));
    buf_put_u64(dump->out, item->length);
    buf_put(dump->out, STR(" b; "));
    buf_put_u64(dump->out, (uint64_t)cache_expiry_date(item->expires));
    buf_put(dump->out, STR(" s]\r\n"));
}

static const struct format {
    const char *opening;
    void (*put_line)(const struct dump *dump, const struct cache_item *item);
    const char *closing;
} formats[] = {
    [DUMP_META] = {"OK\r\n", put_meta_line, "END\r\n"},
    [DUMP_MG] = {"OK\r\n", put_mg_line, "EN\r\n"},
    [DUMP_CLASSIC] = {"", put_classic_line, "END\r\n"},
};

/* It runs under the item's lock, so it only copies. The lines are written afterwards. */
static bool copy_item(void *context, const struct cache_item *item) {
    struct dump *dump = context;
    if (dump->groups >> item->group & 1) {
        buf_put(&dump->copies, (struct str){(const char *)item, sizeof *item});
        buf_put(&dump->copies, item->key);
    }
    return false;
}

static void put_copied_items(struct dump *dump, const struct rights *rights) {
    for (struct str rest = buf_str(&dump->copies); rest.len > 0 && dump->left > 0;) {
        struct cache_item item;
        memcpy(&item, rest.at, sizeof item);
        item.key.at = rest.at + sizeof item;
        rest = str_skip(rest, sizeof item + item.key.len);
        if (rights_can_read(rights, item.key)) {
            dump->format->put_line(dump, &item);
            dump->left--;
        }
    }
    dump->copies.len = 0;
}

/* Lists the next few hundred items. Returns false if there are no more to list. */
static bool list_some(struct dump *dump, struct session *session) {
    if (dump->left == 0)
        return false;
    bool more = buf_reserve(&dump->copies, COPIES_BYTES) &&
                cache_walk(session->ctx, &dump->cursor, copy_item, dump);
    if (dump->copies.failed) { /* a failed reply closes the connection, so no gap goes unnoticed */
        dump->out->failed = true;
        return false;
    }
    put_copied_items(dump, session->rights);
    return more;
}

static enum wait_reason list_for_a_turn(struct dump *dump, struct session *session) {
    for (int i = 0; i < WALKS_PER_STEP && !session_reply_is_full(session); i++) {
        if (!list_some(dump, session)) {
            session_put(session, str_of(dump->format->closing));
            return WAIT_NONE;
        }
        if (session->client.wait.reason != WAIT_NONE)
            return session->client.wait.reason;
    }
    return WAIT_TURN;
}

static enum wait_reason step_dump(struct job *job, struct session *session) {
    struct dump *dump = (struct dump *)job;
    dump->out = &session->reply->bytes;
    dump->now = (uint64_t)(clock_wall_us() / 1000000);
    enum wait_reason reason = list_for_a_turn(dump, session);
    buf_free(&dump->copies); /* a dump that waits for its client holds no memory */
    return reason;
}

static void end_dump(struct job *job, struct session *session) {
    (void)session;
    running--;
    free(job);
}

/* Pages are counted too, because the sum of the threads' item counts is not exact while
 * they run. */
static bool may_hold_items(uint64_t groups) {
    struct stat_totals totals;
    struct cache_usage usage;
    stats_sum(&totals);
    cache_usage(&usage);
    for (unsigned group = 1; group < STAT_GROUPS; group++) {
        if (groups >> group & 1 && (usage.groups[group].chunks > usage.groups[group].free_chunks ||
                                    totals.groups[group][GROUP_COUNTER_curr_items] > 0))
            return true;
    }
    return false;
}

void dump_start(struct session *session, const struct request *request, enum dump_format format,
                uint64_t groups, uint64_t limit) {
    struct dump *dump =
        job_start(session, request, sizeof *dump, (struct job){.step = step_dump, .end = end_dump});
    if (!dump)
        return;
    running++;
    dump->format = &formats[format];
    dump->groups = groups;
    dump->flash_page_size = cache_flash_usage().page_size;
    if (groups == ALL_GROUPS || settings.ext_path || may_hold_items(groups))
        dump->left = limit > 0 ? limit : UINT64_MAX;
    session_put(session, str_of(dump->format->opening));
}

bool dump_is_running(void) {
    return running > 0;
}
