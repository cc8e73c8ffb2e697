/* Restart files in which a dictionary or a compressed value is damaged, though every block's
 * checksum is right. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/restart_format.h"
#include "engine/restart_stream.h"
#include "t/unit/application.h"

#define LIMIT (4 * MB)
#define KEYS 12000

static const struct application users = {"user:", FAMILY_USERS, 500};

static char folder[] = "/tmp/quickslab-XXXXXX";
static char path[sizeof folder + sizeof "/cache"];
static struct restart_label label;
static struct buf stream; /* of the sound file */
static uint32_t saved, saved_compressed, victim;
static uint64_t errors; /* that the last load's reads met */

static void read_stream(void) {
    struct block_reader reader = {.fd = open(path, O_RDONLY)};
    assert_int_equal(read(reader.fd, &label, sizeof label), sizeof label);
    while (reader_need(&reader, 1)) {
        buf_put(&stream, reader.ready);
        reader.ready = str_skip(reader.ready, reader.ready.len);
    }
    reader_free(&reader);
    close(reader.fd);
}

static int save_a_full_cache(void **state) {
    fixture_setup(state);
    assert_non_null(mkdtemp(folder));
    stpcpy(stpcpy(path, folder), "/cache");
    open_compressing(LIMIT);
    assert_true(cache_load(ctx, path));
    app_run(&users, KEYS, 3 * KEYS);
    saved = (uint32_t)GROUP_COUNTED(curr_items);
    saved_compressed = (uint32_t)COUNTED(compressed_items);
    victim = app_find_compressed(&users, KEYS - 2000); /* so no other key begins with its key */
    assert_int_equal(COUNTED(dictionaries), 1);
    assert_true(cache_save(ctx, path));
    close_cache();
    read_stream();
    return 0;
}

static int clean_up(void **state) {
    (void)state;
    buf_free(&stream);
    unlink(path);
    return rmdir(folder);
}

/* Loads the file with the bytes at `at` inverted. */
static void load_with_damage(char *at, size_t count, bool compress) {
    for (size_t i = 0; i < count; i++)
        at[i] = (char)~at[i];
    struct block_writer writer = {.fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600)};
    assert_int_equal(write(writer.fd, &label, sizeof label), sizeof label);
    writer_put(&writer, buf_str(&stream));
    assert_int_equal(writer_finish(&writer), 0);
    close(writer.fd);
    for (size_t i = 0; i < count; i++)
        at[i] = (char)~at[i];

    settings.compress = compress;
    open_cache(4 * LIMIT);
    assert_true(cache_load(ctx, path));
}

/* The same, and returns how many keys can be read. */
static uint32_t hits_with_damage(char *at, size_t count, bool compress) {
    load_with_damage(at, count, compress);
    uint32_t hits = 0;
    for (uint32_t id = 0; id < KEYS; id++)
        hits += app_has(&users, id);
    assert_int_equal(GROUP_COUNTED(curr_items), hits);
    errors = COUNTED(decompress_errors);
    assert_intact();
    assert_true(cache_save(ctx, path));
    close_cache();
    return hits;
}

static char *find(struct str bytes) {
    char *found = memmem(stream.data, stream.len, bytes.at, bytes.len);
    assert_non_null(found);
    return found;
}

TEST(a_sound_file_loads_whole) {
    assert_int_equal(hits_with_damage(NULL, 0, true), saved);
    assert_int_equal(hits_with_damage(NULL, 0, false), saved);
}

TEST(a_damaged_dictionary_costs_only_its_own_items) {
    char *dictionary = find(STR("\x37\xa4\x30\xec")); /* zstd's magic number */
    assert_int_equal(hits_with_damage(dictionary, 1, true), saved - saved_compressed);
    char *number = dictionary - sizeof(struct restart_dictionary);
    assert_int_equal(hits_with_damage(number, 1, true), saved - saved_compressed);
}

TEST(a_damaged_value_is_a_miss) {
    struct str key = app_key(&users, victim)->name;
    char *value = find(key) + key.len;
    assert_int_equal(hits_with_damage(value, 4, true), saved - 1);
    assert_int_equal(errors, 1);
    assert_int_equal(hits_with_damage(value, 4, false), saved - 1);
}

TEST(a_damaged_value_on_flash_is_read_only_once) {
#ifndef HAVE_AIO
    skip();
#endif
    settings.ext_item_size = settings.ext_item_age = settings.ext_recache_rate = 0;
    settings.ext_page_size = 2 * MB;
    use_flash(32 * MB);
    struct str key = app_key(&users, victim)->name;
    load_with_damage(find(key) + key.len, 4, true);
    while (GROUP_COUNTED(curr_items) > 0) {
        pass_seconds(60);
        settle();
    }
    for (int i = 0; i < 3; i++)
        assert_false(app_has(&users, victim));
    assert_int_equal(COUNTED(decompress_errors), 1);
    assert_int_equal(COUNTED(extstore_objects_read), 1);
    assert_intact();
    assert_true(cache_save(ctx, path));
    close_cache();
}

TEST(a_damaged_packing_is_a_miss) {
    char *packing = find(app_key(&users, victim)->name) - sizeof(uint32_t);
    for (size_t byte = 0; byte < 3; byte++)
        assert_int_equal(hits_with_damage(packing + byte, 1, true), saved - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CACHE_TEST(a_sound_file_loads_whole),
        CACHE_TEST(a_damaged_dictionary_costs_only_its_own_items),
        CACHE_TEST(a_damaged_value_is_a_miss),
        CACHE_TEST(a_damaged_value_on_flash_is_read_only_once),
        CACHE_TEST(a_damaged_packing_is_a_miss),
    };
    return cmocka_run_group_tests(tests, save_a_full_cache, clean_up);
}
