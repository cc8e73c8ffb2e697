/* Training a dictionary, and compressing single values with it. */
#include <zstd.h>

#include "bench/data.h"
#include "engine/compress/train.h"
#include "t/unit/records.h"
#include "t/unit/unit.h"

#define RECORD 500
#define CONTENT (16 * KB)

static struct codec codec;
static struct codebook book; /* for FAMILY_USERS */
static struct buf room;
static char expanded[CODEC_VALUE_MAX];

static struct samples samples_of(enum family family, uint32_t first, uint32_t count) {
    struct samples samples = {0};
    for (uint32_t id = first; id < first + count; id++)
        samples_add(&samples, record_in(family, id, RECORD));
    return samples;
}

static double left_of(enum family family, const struct codebook *with) {
    struct samples unseen = samples_of(family, 5000, 100);
    double left = train_judge(&codec, with, &unseen);
    samples_free(&unseen);
    return left;
}

static bool train_on(struct codebook *out, const struct samples *samples) {
    struct selection selection;
    selection_begin(&selection, samples, CONTENT);
    while (selection_step(&selection, samples))
        continue;
    bool trained = selection.content.len > 0 &&
                   codebook_build(out, selection.content, samples, LEVEL_THOROUGH);
    selection_free(&selection);
    return trained;
}

static int train(void **state) {
    (void)state;
    struct samples samples = samples_of(FAMILY_USERS, 0, 500);
    bool trained = train_on(&book, &samples);
    samples_free(&samples);
    return trained ? 0 : -1;
}

static int clean_up(void **state) {
    (void)state;
    codebook_free(&book);
    codec_free(&codec);
    buf_free(&room);
    return 0;
}

static struct str compressed(struct str plain) {
    return codec_compress(&codec, &book, plain, plain.len, &room);
}

TEST(a_dictionary_shrinks_the_records_that_it_was_trained_for) {
    assert_true(left_of(FAMILY_USERS, NULL) > 0.6);
    assert_true(left_of(FAMILY_USERS, &book) < 0.25);
    assert_true(left_of(FAMILY_ORDERS, &book) > 0.6);
    assert_true(book.content.len <= CONTENT + KB);
}

TEST(a_step_of_selection_counts_a_small_part_of_the_samples_or_chooses_one_segment) {
    struct samples samples = samples_of(FAMILY_USERS, 0, 2000);
    struct selection now;
    selection_begin(&now, &samples, CONTENT);
    for (struct selection before = now; selection_step(&now, &samples); before = now) {
        assert_in_range(now.counted - before.counted, 0, 128 * KB);
        assert_in_range(now.segments_done - before.segments_done, 0, now.counted == before.counted);
    }
    assert_int_equal(now.counted, samples.bytes.len);
    assert_in_range(now.content.len, CONTENT / 2, CONTENT);
    selection_free(&now);
    samples_free(&samples);
}

TEST(values_of_every_length_come_back) {
    for (size_t length = CODEC_VALUE_MAX; length >= 48; length -= 1 + length / 4) {
        struct str plain = record_in(FAMILY_USERS, (uint32_t)length, length);
        struct str stored = compressed(plain);
        assert_in_range(stored.len, 1, length);
        assert_int_equal(codec_expand(&codec, &book, stored, expanded, length), CODEC_OK);
        assert_str(((struct str){expanded, length}), plain);
    }
}

TEST(one_byte_repeated_comes_back) {
    static char same[CODEC_VALUE_MAX];
    for (size_t length = sizeof same; length >= 48; length /= 3) {
        struct str stored = compressed((struct str){same, length});
        assert_in_range(stored.len, 1, 24);
        assert_int_equal(codec_expand(&codec, &book, stored, expanded, length), CODEC_OK);
        assert_memory_equal(expanded, same, length);
    }
}

TEST(what_does_not_shrink_enough_is_refused) {
    struct str plain = record_in(FAMILY_USERS, 1, RECORD);
    size_t length = compressed(plain).len;
    assert_int_equal(codec_compress(&codec, &book, plain, length, &room).len, length);
    assert_int_equal(codec_compress(&codec, &book, plain, length - 1, &room).len, 0);
    assert_int_equal(compressed(record_in(FAMILY_NOISE, 1, RECORD)).len, 0);
}

TEST(the_estimate_tells_noise_from_records) {
    struct samples noise = samples_of(FAMILY_NOISE, 0, 100);
    struct samples records = samples_of(FAMILY_MARKUP, 0, 100);
    assert_true(train_estimate(&codec, &noise) > 0.99);
    assert_true(train_estimate(&codec, &records) < 0.5);
    samples_free(&noise);
    samples_free(&records);
}

TEST(too_few_samples_give_no_dictionary) {
    struct codebook other;
    struct samples one = samples_of(FAMILY_USERS, 0, 1);
    assert_false(train_on(&other, &one));
    samples_free(&one);
}

/* The restart file's description promises this. */
TEST(with_its_headers_a_value_is_an_ordinary_zstd_frame) {
    struct str plain = record_in(FAMILY_USERS, 7, RECORD);
    struct str stored = compressed(plain);
    struct buf frame = {0};
    uint32_t block = htole32((uint32_t)stored.len * 8 + 5);
    buf_put(&frame, STR("\x28\xb5\x2f\xfd\x00\x38"));
    buf_put(&frame, (struct str){(const char *)&block, 3});
    buf_put(&frame, stored);
    ZSTD_DCtx *zstd = ZSTD_createDCtx();
    size_t length = ZSTD_decompress_usingDict(zstd, expanded, sizeof expanded, frame.data,
                                              frame.len, book.content.data, book.content.len);
    assert_str(((struct str){expanded, length}), plain);
    ZSTD_freeDCtx(zstd);
    buf_free(&frame);
}

TEST(a_loaded_dictionary_expands_and_a_damaged_one_is_refused) {
    struct codebook loaded;
    struct str plain = record_in(FAMILY_USERS, 3, RECORD);
    assert_int_equal(codebook_load(&loaded, buf_str(&book.content)), CODEC_OK);
    assert_true(codebook_memory(&loaded) < codebook_memory(&book));
    assert_int_equal(codec_expand(&codec, &loaded, compressed(plain), expanded, RECORD), CODEC_OK);
    assert_memory_equal(expanded, plain.at, RECORD);
    codebook_free(&loaded);
    assert_int_equal(codebook_load(&loaded, (struct str){book.content.data, 20}), CODEC_DAMAGED);
    assert_int_equal(codebook_load(&loaded, plain), CODEC_DAMAGED);
    assert_int_equal(codebook_load(&loaded, STR("")), CODEC_DAMAGED);
}

/* Under a sanitizer, this also shows that nothing is read or written out of bounds. */
TEST(damaged_bytes_never_give_another_length) {
    struct str stored = compressed(record_in(FAMILY_USERS, 9, RECORD));
    char exact[RECORD];
    assert_int_equal(codec_expand(&codec, &book, stored, expanded, RECORD + 1), CODEC_DAMAGED);
    assert_int_equal(codec_expand(&codec, &book, stored, exact, RECORD - 1), CODEC_DAMAGED);
    for (size_t cut = 0; cut < stored.len; cut++) {
        assert_int_equal(codec_expand(&codec, &book, (struct str){stored.at, cut}, exact, RECORD),
                         CODEC_DAMAGED);
    }
    unsigned noticed = 0;
    for (size_t bit = 0; bit < 8 * stored.len; bit++) {
        ((unsigned char *)stored.at)[bit / 8] ^= 1U << bit % 8;
        noticed += codec_expand(&codec, &book, stored, exact, RECORD) == CODEC_DAMAGED;
        ((unsigned char *)stored.at)[bit / 8] ^= 1U << bit % 8;
    }
    assert_true(noticed > 0);
    assert_int_equal(codec_expand(&codec, &book, stored, exact, RECORD), CODEC_OK);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_dictionary_shrinks_the_records_that_it_was_trained_for),
        cmocka_unit_test(
            a_step_of_selection_counts_a_small_part_of_the_samples_or_chooses_one_segment),
        cmocka_unit_test(values_of_every_length_come_back),
        cmocka_unit_test(one_byte_repeated_comes_back),
        cmocka_unit_test(what_does_not_shrink_enough_is_refused),
        cmocka_unit_test(the_estimate_tells_noise_from_records),
        cmocka_unit_test(too_few_samples_give_no_dictionary),
        cmocka_unit_test(with_its_headers_a_value_is_an_ordinary_zstd_frame),
        cmocka_unit_test(a_loaded_dictionary_expands_and_a_damaged_one_is_refused),
        cmocka_unit_test(damaged_bytes_never_give_another_length),
    };
    return cmocka_run_group_tests(tests, train, clean_up);
}
