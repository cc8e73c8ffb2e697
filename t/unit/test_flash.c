/* The flash tier on a real file: its index, reclaim, and disks that fail in every way. The faults
 * come from wrapping the system calls. */
#include <errno.h>
#include <libaio.h>
#include <unistd.h>

#include "engine/flash/reclaim.h"
#include "engine/flash/state.h"
#include "engine/flash/upkeep.h"
#include "t/unit/fixture.h"

#define SIZE 1000

/* A disk that misbehaves */

enum fault {
    FAULT_NONE,
    FAULT_SHORT,   /* does one block of what it is asked */
    FAULT_ERROR,   /* EIO */
    FAULT_LOST,    /* reports a write that it has not done */
    FAULT_FULL,    /* has no room beyond FULL_AT, or for any read */
    FAULT_CROWDED, /* refuses every read that must not block */
    FAULT_PARTIAL, /* does only a part of every read that must not block */
    FAULT_STALLED, /* does not answer, while time passes */
};

#define FULL_AT ((off_t)(6 * MB))

static _Atomic enum fault write_fault, read_fault, rescue_fault;
static _Atomic unsigned submissions, rescue_reads;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
ssize_t __real_pwrite(int fd, const void *bytes, size_t length, off_t offset);
ssize_t __real_pread(int fd, void *bytes, size_t length, off_t offset);
int __real_io_submit(io_context_t context, long count, struct iocb **blocks);
int __real_io_getevents(io_context_t context, long least, long most, struct io_event *events,
                        struct timespec *timeout);

static ssize_t fail_with(int error) {
    errno = error;
    return -1;
}

ssize_t __wrap_pwrite(int fd, const void *bytes, size_t length, off_t offset) {
    while (write_fault == FAULT_STALLED) {
        test_clock_advance(100);
        usleep(1000);
    }
    enum fault fault = write_fault;
    if (fault == FAULT_ERROR || (fault == FAULT_FULL && offset >= FULL_AT))
        return fail_with(fault == FAULT_ERROR ? EIO : ENOSPC);
    if (fault == FAULT_LOST)
        return (ssize_t)length;
    return __real_pwrite(fd, bytes, fault == FAULT_SHORT ? MIN(length, 16 * KB) : length, offset);
}

ssize_t __wrap_pread(int fd, void *bytes, size_t length, off_t offset) {
    rescue_reads++;
    while (rescue_fault == FAULT_STALLED)
        usleep(1000);
    return rescue_fault == FAULT_ERROR ? fail_with(EIO) : __real_pread(fd, bytes, length, offset);
}

int __wrap_io_submit(io_context_t context, long count, struct iocb **blocks) {
    submissions++;
    if (read_fault == FAULT_CROWDED && blocks[0]->aio_rw_flags != 0)
        return -EAGAIN;
    return read_fault == FAULT_FULL ? -EAGAIN : __real_io_submit(context, count, blocks);
}

int __wrap_io_getevents(io_context_t context, long least, long most, struct io_event *events,
                        struct timespec *timeout) {
    if (read_fault == FAULT_STALLED) {
        test_clock_advance(1000);
        return 0;
    }
    int count = __real_io_getevents(context, least, most, events, timeout);
    for (int i = 0; i < count && (read_fault == FAULT_SHORT || read_fault == FAULT_ERROR); i++)
        events[i].res = read_fault == FAULT_SHORT ? 512 : (unsigned long)-EIO;
    for (int i = 0; i < count && read_fault == FAULT_PARTIAL; i++) {
        if (!((const struct aio_read *)events[i].data)->with_helper)
            events[i].res = 512;
    }
    return count;
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* Helpers */

static void open_with_flash(size_t memory, size_t flash_size) {
    write_fault = read_fault = rescue_fault = FAULT_NONE;
    settings.ext_recache_rate = 0;
    settings.item_size_max = 264 * KB;
    settings.ext_page_size = MB;
    use_flash(flash_size);
    open_cache(memory);
}

/* Lets the tier's threads finish. */
static void settle_flash(void) {
    pass_seconds(60);
    settle();
    appender_flush(FLUSH_BUFFERS);
    reclaim_settle();
}

static void move_all_to_flash(void) {
    settings.ext_item_age = 0;
    while (GROUP_COUNTED(curr_items) > 0)
        settle_flash();
    option_reset(option_of(&settings.ext_item_age), &settings);
}

/* Each key has a value that follows from its version. */
#define VERSIONED_KEYS 32768
static uint32_t versions[VERSIONED_KEYS];

static void put_version(uint32_t id) {
    assert_int_equal(STORE(id, .value = value_of(++versions[id] * VERSIONED_KEYS + id, SIZE)),
                     CACHE_OK);
}

static void overwrite_at_random(uint32_t keys, uint32_t count) {
    static uint64_t random;
    for (uint32_t i = 0; i < count; i++)
        put_version(random_below(&random, keys));
}

/* Counts the hits, and fails the test on any value but the latest. */
static uint32_t count_current(uint32_t keys) {
    uint32_t hits = 0;
    for (uint32_t id = 0; id < keys; id++) {
        if (GET(id) == CACHE_OK) {
            assert_str(seen_value, value_of(versions[id] * VERSIONED_KEYS + id, SIZE));
            hits++;
        }
    }
    return hits;
}

/* Records and the index */

TEST(a_size_is_rounded_up_by_at_most_a_64th) {
    for (size_t size = 1; size < 2 * GB; size += 1 + size / 300) {
        size_t rounded =
            flash_entry_size(&(struct flash_entry){.size_code = flash_size_code(size)});
        assert_in_range(rounded, size, size + size / 64);
    }
}

TEST(a_record_is_valid_only_whole_and_in_its_place) {
    const struct record written = {STR("key"), STR("value"), 1, 2, true, true, 3, 4, 5, 6};
    const struct record_place place = {4096, 77};
    char bytes[RECORD_HEAD_MAX];
    struct str whole = {bytes, record_size(&written)};
    struct record read;
    str_copy(record_begin(bytes, &written), written.value);
    record_sum_value(bytes);
    record_seal(bytes, place);

    assert_true(record_parse(whole, place, &read) && record_value_is_intact(whole, &read));
    assert_str(read.key, written.key);
    assert_str(read.value, written.value);
    assert_true(read.serial == 1 && read.accessed == 2 && read.stale && read.binary_key &&
                read.flags == 3 && read.packing == 4 && read.own_cas == 5 &&
                read.distant_expiry == 6);
    assert_false(record_parse(whole, (struct record_place){8192, 77}, &read));
    assert_false(record_parse(whole, (struct record_place){4096, 78}, &read));
    for (struct str part = {bytes, 0}; part.len < whole.len; part.len++)
        assert_false(record_parse(part, place, &read) && record_value_is_intact(part, &read));
    for (size_t bit = 0; bit < whole.len * 8; bit++) {
        bytes[bit / 8] = (char)(bytes[bit / 8] ^ 1 << bit % 8);
        assert_false(record_parse(whole, place, &read) && record_value_is_intact(whole, &read));
        bytes[bit / 8] = (char)(bytes[bit / 8] ^ 1 << bit % 8);
    }
}

static _Atomic unsigned trimmed_entries;

static void count_trimmed(size_t size) {
    (void)size;
    trimmed_entries++;
}

static void *trim_index(void *unused) {
    index_trim(count_trimmed);
    return unused;
}

/* The trim counts the empty columns, and then waits for the last stripe while the first fills. */
TEST(entries_that_arrive_while_the_index_shrinks_are_kept) {
    use_flash(64 * MB);
    open_cache(8 * MB);
    struct stripe *first = stripes.all, *last = stripes.all + stripes.count - 1;
    reclaim_settle(); /* which trims too */
    index_presize(40000);
    stripe_lock(last);
    pthread_t trimmer;
    assert_int_equal(pthread_create(&trimmer, NULL, trim_index, NULL), 0);
    usleep(100000);
    stripe_lock(first);
    for (uint64_t i = 0; i < 100; i++)
        index_insert(first, i << 56, (struct flash_entry){.size_code = 1, .unit = 1});
    stripe_unlock(first);
    stripe_unlock(last);
    pthread_join(trimmer, NULL);
    assert_int_equal(trimmed_entries, 0);
    stripe_lock(first);
    for (uint64_t i = 0; i < 100; i++)
        index_remove(first, index_find(first, i << 56));
    stripe_unlock(first);
}

TEST(the_index_is_dense_and_keeps_to_its_limit) {
    settings.ext_item_size = 0;
    open_with_flash(4 * MB, 64 * MB);
    put_range(0, 120000, 200);
    struct cache_flash_usage flash = cache_flash_usage();
    assert_true(flash.items > 100000 && flash.index_bytes < 20 * flash.items);
    assert_int_equal(flash.items + GROUP_COUNTED(curr_items), 120000);

    put_range(120000, 120000, 200);
    settle_flash();
    assert_true(memory_in_use() + flash_tier.memory <= 4 * MB);
    assert_in_range(count_hits(30000, 500), 0, 250);
    assert_in_range(count_hits(200000, 500), 450, 500);
    assert_intact();

    cache_set_limit(2 * MB);
    settle_flash();
    settle_flash();
    assert_true(memory_in_use() + flash_tier.memory <= 2 * MB && count_hits(230000, 500) > 400);
    assert_intact();

    assert_true(cache_flush(ctx, 0));
    settle_flash();
    flash = cache_flash_usage();
    assert_true(flash.items == 0 && flash.index_bytes < 64 * KB);
    assert_true(flash.free_pages >= flash.pages - WRITE_STREAMS);
}

TEST(a_key_is_not_taken_for_another_with_its_fingerprint) {
    open_with_flash(4 * MB, 8 * MB);
    put(1, SIZE);
    move_all_to_flash();
    struct cache_key twin = {.name = STR("twin"), .hash = key_of(1)->hash};
    struct store_req append = {.key = &twin, .value = STR("x"), .mode = STORE_APPEND};
    assert_int_equal(get_and_copy((struct get_req){.key = &twin}), CACHE_NOT_FOUND);
    assert_int_equal(cache_store(ctx, &append, &result), CACHE_NOT_STORED);
    assert_true(has(1));
}

static bool count_visit(void *visits, const struct cache_item *item) {
    uint32_t id;
    memcpy(&id, item->key.at, sizeof id);
    ((uint8_t *)visits)[id]++;
    return false;
}

TEST(a_walk_shows_each_key_once_while_items_move_both_ways) {
    static uint8_t visits[6000];
    open_with_flash(2 * MB, 32 * MB);
    for (uint32_t id = 0; id < COUNT_OF(visits); id++)
        put_version(id);
    for (struct cache_cursor cursor = {0}; cache_walk(ctx, &cursor, count_visit, visits);)
        overwrite_at_random(COUNT_OF(visits), 200);
    for (uint32_t id = 0; id < COUNT_OF(visits); id++)
        assert_int_equal(visits[id], 1);
}

/* Waiting */

static unsigned wakings;

static void count_waking(struct waker *waker) {
    (void)waker;
    wakings++;
}

TEST(the_reads_of_a_batch_start_together_and_wake_their_client_once) {
    struct cache_client client = {.waker = &(struct waker){count_waking}, .room = SIZE_MAX};
    uint32_t ids[CACHE_BATCH];
    struct cache_key keys[CACHE_BATCH];
    const struct cache_key *batch[CACHE_BATCH];
    open_with_flash(4 * MB, 8 * MB);
    put_range(0, CACHE_BATCH, SIZE);
    move_all_to_flash();
    for (uint32_t id = 0; id < CACHE_BATCH; id++) {
        ids[id] = id;
        keys[id] = cache_key((struct str){(const char *)&ids[id], sizeof id});
        batch[id] = &keys[id];
    }
    cache_disk_attach(ctx, NULL, NULL);
    cache_begin(ctx, &client);
    wakings = 0;
    assert_int_equal(GET(0), CACHE_WAIT);
    assert_int_equal(client.wait.reason, WAIT_DISK);
    cache_read_ahead(ctx, batch + 1, CACHE_BATCH - 1);
    assert_true(cache_disk_submit(ctx) >= CACHE_BATCH * SIZE);
    assert_int_equal(load_relaxed(&ctx->flash->fetcher.active), CACHE_BATCH);
    while (wakings == 0)
        cache_disk_collect(ctx);
    assert_int_equal(count_hits(0, CACHE_BATCH), CACHE_BATCH);
    assert_int_equal(wakings, 1);
    assert_int_equal(cache_disk_submit(ctx), 0);
    cache_client_end(ctx, &client);
}

TEST(a_read_that_would_block_is_started_by_the_helper) {
    open_with_flash(4 * MB, 8 * MB);
    put_range(0, 20, SIZE);
    move_all_to_flash();
    read_fault = FAULT_CROWDED;
    submissions = 0;
    assert_int_equal(count_hits(0, 20), 20);
    assert_int_equal(submissions, 2 * 20);
}

TEST(a_read_that_stops_short_rather_than_block_is_repeated) {
    open_with_flash(4 * MB, 8 * MB);
    put_range(0, 20, SIZE);
    move_all_to_flash();
    read_fault = FAULT_PARTIAL;
    assert_int_equal(count_hits(0, 20), 20);
}

static void note_schedule(void *scheduled) {
    *(bool *)scheduled = true;
}

/* The daemon learns how much memory the reads hold only from cache_disk_submit(). */
TEST(the_memory_of_a_client_that_leaves_is_reported_as_free) {
    static bool scheduled;
    open_with_flash(4 * MB, 8 * MB);
    put(0, SIZE);
    move_all_to_flash();
    cache_disk_attach(ctx, note_schedule, &scheduled);
    for (int leaves_early = 0; leaves_early <= 1; leaves_early++) {
        struct cache_client client = {.waker = &(struct waker){count_waking}, .room = SIZE_MAX};
        cache_begin(ctx, &client);
        assert_int_equal(GET(0), CACHE_WAIT);
        assert_true(cache_disk_submit(ctx) > 0);
        if (leaves_early) {
            cache_client_end(ctx, &client);
            cache_disk_submit(ctx);
        }
        scheduled = false;
        while (load_relaxed(&ctx->flash->fetcher.active) > 0)
            cache_disk_collect(ctx);
        cache_client_end(ctx, &client);
        assert_true(scheduled);
        assert_int_equal(cache_disk_submit(ctx), 0);
    }
    cache_begin(ctx, NULL);
}

/* Reclaim */

TEST(overwrites_at_70_percent_cost_at_most_twice_their_bytes) {
    const uint32_t keys = 32 * MB * 70 / 100 / SIZE, writes = 3 * keys;
    open_with_flash(2 * MB, 32 * MB);
    for (uint32_t id = 0; id < keys; id++)
        put_version(id);
    overwrite_at_random(keys, 2 * keys);
    uint64_t before = COUNTED(extstore_bytes_written);
    overwrite_at_random(keys, writes);
    assert_true(COUNTED(extstore_bytes_written) - before <= 2 * (uint64_t)writes * SIZE);
    assert_true(COUNTED(extstore_compact_rescues) > keys);
    assert_true(cache_flash_usage().items + GROUP_COUNTED(curr_items) > keys * 9 / 10);
    assert_true(count_current(3000) > 2700);
}

TEST(a_full_file_drops_its_oldest_items_unless_they_were_hit) {
    open_with_flash(2 * MB, 16 * MB);
    put_range(0, 4000, SIZE);
    move_all_to_flash();
    assert_int_equal(count_hits(0, 200), 200);
    put_range(4000, 18000, SIZE);
    settle_flash();
    assert_int_equal(count_hits(0, 200), 200);
    assert_int_equal(count_hits(200, 1000), 0);
    assert_int_equal(count_hits(20000, 1000), 1000);
    assert_int_equal(GROUP_COUNTED(evictions), 0);
    assert_int_equal(COUNTED(extstore_objects_evicted),
                     22000 - cache_flash_usage().items - GROUP_COUNTED(curr_items));
}

TEST(pages_that_large_items_cannot_fill_are_not_compacted) {
    open_with_flash(2 * MB, 16 * MB);
    put_range(0, 150, 260 * KB);
    assert_true(COUNTED(extstore_page_evictions) > 0 && COUNTED(extstore_compact_rescues) == 0);
}

static void compact_half_empty_pages(void) {
    open_with_flash(2 * MB, 16 * MB);
    put_range(0, 6000, SIZE);
    move_all_to_flash();
    for (uint32_t id = 0; id < 6000; id += 2)
        assert_int_equal(DELETE(id), CACHE_OK);
}

TEST(compaction_may_be_early_and_may_drop_unread_items) {
    compact_half_empty_pages();
    assert_int_equal(count_hits(0, 100), 50);
    settings.ext_drop_unread = true;
    settings.ext_max_frag = 30;
    settings.ext_compact_under = 100;
    settle_flash();
    assert_int_equal(COUNTED(extstore_compact_skipped), 0);
    settings.ext_max_frag = 80;
    settle_flash();
    assert_true(COUNTED(extstore_compact_skipped) > 2000);
    assert_int_equal(count_hits(0, 100), 50);
}

/* New records may be written to it at once, at the addresses that were still to be rescued. */
TEST(a_page_that_empties_during_its_rescue_is_read_no_further) {
    compact_half_empty_pages();
    rescue_reads = 0;
    rescue_fault = FAULT_STALLED;
    settings.ext_compact_under = 100;
    reclaim_wake();
    while (rescue_reads == 0)
        usleep(1000);
    for (uint32_t id = 1; id < 6000; id += 2)
        DELETE(id);
    rescue_fault = FAULT_NONE;
    settle_flash();
    assert_int_equal(rescue_reads, 1);
}

/* Bad disks */

TEST(a_page_that_cannot_be_read_is_freed_all_the_same) {
    compact_half_empty_pages();
    rescue_fault = FAULT_ERROR;
    settings.ext_compact_under = 100;
    settle_flash();
    assert_true(COUNTED(extstore_compact_lost) > 2000 && COUNTED(extstore_page_reclaims) >= 4);
    assert_int_equal(count_hits(0, 6000), 3000 - COUNTED(extstore_compact_lost));
}

TEST(short_writes_are_completed) {
    open_with_flash(2 * MB, 16 * MB);
    write_fault = FAULT_SHORT;
    put_range(0, 4000, SIZE);
    assert_int_equal(count_hits(0, 4000), 4000);
    assert_int_equal(cache_flash_usage().io_errors, 0);
}

/* The same keys go round the file several times, so old values lie where new ones should. */
static void survive_write_fault(enum fault fault) {
    const uint32_t keys = 3000;
    open_with_flash(2 * MB, 8 * MB);
    overwrite_at_random(keys, 8 * keys);
    write_fault = fault;
    for (uint32_t id = 0; id < 3 * keys; id++)
        put_version(id % keys);
    write_fault = FAULT_NONE;
    assert_in_range(count_current(keys), keys / 10, keys - keys / 10);

    settle_flash();
    for (uint32_t id = 0; id < keys; id++)
        put_version(id);
    assert_int_equal(count_current(keys), keys);
}

TEST(idle_items_are_searched_for_only_if_some_are_large_enough) {
    open_with_flash(2 * MB, 8 * MB);
    put_range(0, 1000, 100);
    settings.ext_item_age = 0;
    pass_seconds(1);
    assert_false(flash_upkeep(ctx));
    put_range(1000, 1, (size_t)settings.ext_item_size - 59);
    assert_true(flash_upkeep(ctx));
    settle_flash();
    assert_int_equal(cache_flash_usage().items, 1);
}

TEST(failed_writes_give_misses) {
    survive_write_fault(FAULT_ERROR);
    assert_true(cache_flash_usage().io_errors > 0 && GROUP_COUNTED(evictions) > 0);
}

TEST(lost_writes_expose_no_older_value) {
    survive_write_fault(FAULT_LOST);
    assert_true(COUNTED(badcrc_from_extstore) > 0);
}

TEST(stores_stop_waiting_for_a_stalled_disk) {
    open_with_flash(2 * MB, 8 * MB);
    write_fault = FAULT_STALLED;
    put_range(0, 5000, SIZE);
    write_fault = FAULT_NONE;
    assert_true(GROUP_COUNTED(evictions) > 2000);
    assert_int_equal(count_hits(0, 5000), 5000 - GROUP_COUNTED(evictions));
}

TEST(the_part_of_a_full_disk_that_works_stays_in_use) {
    open_with_flash(2 * MB, 32 * MB);
    write_fault = FAULT_FULL;
    for (uint32_t first = 0; first < 24000; first += 1000) {
        put_range(first, 1000, SIZE);
        appender_flush(FLUSH_BUFFERS);
        pass_seconds(1);
    }
    assert_true(cache_flash_usage().io_errors > 0);
    assert_true(count_hits(19000, 5000) > 4000);
}

TEST(pages_that_cannot_be_written_again_keep_their_items) {
    open_with_flash(2 * MB, 32 * MB);
    put_range(0, 30000, SIZE);
    appender_flush(FLUSH_BUFFERS);
    write_fault = FAULT_FULL;
    for (uint32_t first = 30000; first < 45000; first += 1000) {
        put_range(first, 1000, SIZE);
        appender_flush(FLUSH_BUFFERS);
        reclaim_settle();
        pass_seconds(1);
    }
    assert_true(cache_flash_usage().io_errors > 0);
    assert_int_equal(count_hits(20000, 500), 500);
}

TEST(reads_that_fail_in_any_way_give_misses) {
    static const enum fault faults[] = {FAULT_SHORT, FAULT_ERROR, FAULT_FULL, FAULT_STALLED};
    open_with_flash(2 * MB, 8 * MB);
    put_range(0, 100, SIZE);
    move_all_to_flash();
    for (uint32_t i = 0; i < COUNT_OF(faults); i++) {
        read_fault = faults[i];
        assert_int_equal(count_hits(10 * i, 10), 0);
        assert_int_equal(STORE(90 + i, .value = STR("x"), .mode = STORE_ADD), CACHE_OK);
    }
    read_fault = FAULT_NONE;
    while (ctx->flash->fetcher.stalled)
        cache_disk_collect(ctx);
    assert_int_equal(count_hits(0, 90), 50);
    assert_int_equal(COUNTED(miss_from_extstore), 44);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_size_is_rounded_up_by_at_most_a_64th),
        cmocka_unit_test(a_record_is_valid_only_whole_and_in_its_place),
        CACHE_TEST(entries_that_arrive_while_the_index_shrinks_are_kept),
        CACHE_TEST(the_index_is_dense_and_keeps_to_its_limit),
        CACHE_TEST(a_key_is_not_taken_for_another_with_its_fingerprint),
        CACHE_TEST(a_walk_shows_each_key_once_while_items_move_both_ways),
        CACHE_TEST(the_reads_of_a_batch_start_together_and_wake_their_client_once),
        CACHE_TEST(a_read_that_would_block_is_started_by_the_helper),
        CACHE_TEST(a_read_that_stops_short_rather_than_block_is_repeated),
        CACHE_TEST(the_memory_of_a_client_that_leaves_is_reported_as_free),
        CACHE_TEST(overwrites_at_70_percent_cost_at_most_twice_their_bytes),
        CACHE_TEST(a_full_file_drops_its_oldest_items_unless_they_were_hit),
        CACHE_TEST(pages_that_large_items_cannot_fill_are_not_compacted),
        CACHE_TEST(compaction_may_be_early_and_may_drop_unread_items),
        CACHE_TEST(a_page_that_empties_during_its_rescue_is_read_no_further),
        CACHE_TEST(a_page_that_cannot_be_read_is_freed_all_the_same),
        CACHE_TEST(short_writes_are_completed),
        CACHE_TEST(idle_items_are_searched_for_only_if_some_are_large_enough),
        CACHE_TEST(failed_writes_give_misses),
        CACHE_TEST(lost_writes_expose_no_older_value),
        CACHE_TEST(stores_stop_waiting_for_a_stalled_disk),
        CACHE_TEST(the_part_of_a_full_disk_that_works_stays_in_use),
        CACHE_TEST(pages_that_cannot_be_written_again_keep_their_items),
        CACHE_TEST(reads_that_fail_in_any_way_give_misses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
