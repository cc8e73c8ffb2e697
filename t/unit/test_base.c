/* The helpers of base/. */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/encode.h"
#include "base/log.h"
#include "base/options.h"
#include "base/region.h"
#include "base/stats.h"
#include "t/unit/test_clock.h"
#include "t/unit/unit.h"

TEST(numbers_parse_whole_or_not_at_all) {
    static const char *const bad[] = {"", "-", "+1", " 1", "1 ", "1x", "18446744073709551616"};
    uint64_t number;
    int64_t signed_number;
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_false(str_to_u64(str_of(bad[i]), &number));
        assert_false(str_to_i64(str_of(bad[i]), &signed_number));
    }
    assert_false(str_to_i64(STR("9223372036854775808"), &signed_number));
    assert_true(str_to_i64(STR("-42"), &signed_number) && signed_number == -42);
    for (uint64_t wanted = UINT64_MAX; wanted > 0; wanted /= 3) {
        char digits[U64_DIGITS];
        size_t length = (size_t)(format_u64(digits, wanted) - digits);
        assert_true(str_to_u64((struct str){digits, length}, &number) && number == wanted);
    }
}

static void check_format(uint64_t number) {
    char digits[U64_DIGITS];
    struct buf wanted = {0};
    buf_printf(&wanted, "%" PRIu64, number);
    assert_str(((struct str){digits, (size_t)(format_u64(digits, number) - digits)}),
               buf_str(&wanted));
    buf_free(&wanted);
}

TEST(numbers_print_as_printf_prints_them) {
    for (uint64_t low = 0; low < 10000; low++) {
        for (uint64_t scale = 1; scale <= UINT64_MAX / 10000; scale *= 10) {
            check_format(low * scale);
            check_format(low * scale - 1);
        }
    }
}

TEST(a_line_splits_into_the_same_tokens_at_once_as_one_by_one) {
    for (unsigned round = 0; round < 20000; round++) {
        size_t length = round % 200, size = length + round % 3 * 40, most = 1 + round % 23;
        char *line = malloc(size + 1);
        for (size_t i = 0; i < size; i++)
            line[i] = random() % (2 + round % 97) ? 'x' : ' ';
        struct str rest = {line, length}, tokens[23];
        size_t count = str_split(rest, line + size, tokens, most);
        for (size_t i = 0; i < count; i++) {
            struct str token = str_token(&rest);
            assert_true(token.len > 0 && tokens[i].at == token.at && tokens[i].len == token.len);
        }
        assert_true(count == most || str_token(&rest).len == 0);
        free(line);
    }
}

TEST(tokens_end_at_a_space_wherever_it_falls) {
    char line[50];
    for (size_t space = 1; space < sizeof line; space++) {
        memset(line, '\xa0', sizeof line);
        line[space] = ' ';
        struct str rest = {line, sizeof line};
        assert_int_equal(str_token(&rest).len, space);
        assert_int_equal(str_token(&rest).len, sizeof line - space - 1);
        assert_int_equal(str_token(&rest).len, 0);
    }
}

TEST(text_is_cut_trimmed_and_compared) {
    struct str rest = STR(" a\t,,B");
    assert_str(str_trim(str_cut(&rest, ',')), STR("a"));
    assert_str(str_cut(&rest, ','), STR(""));
    assert_true(str_is(str_cut(&rest, ','), "b"));
    assert_int_equal(rest.len, 0);
    assert_false(str_is(STR("["), "{"));
}

TEST(a_buffer_grows_to_fit_what_is_printed) {
    for (int width = 1; width < 300; width++) {
        struct buf buf = {0};
        buf_printf(&buf, "%*d", width, 7);
        buf_put_u64(&buf, 89);
        buf_consume(&buf, (size_t)width - 1);
        assert_str(buf_str(&buf), STR("789"));
        buf_free(&buf);
    }
}

static void check_round_trips(void (*encode)(struct buf *, struct str),
                              ssize_t (*decode)(struct str, char *, size_t)) {
    char bytes[256];
    char decoded[sizeof bytes];
    for (size_t length = 1; length <= sizeof bytes; length++) {
        struct buf text = {0};
        bytes[length - 1] = (char)(length - 1);
        encode(&text, (struct str){bytes, length});
        for (size_t i = 0; i < text.len; i++)
            assert_in_range(text.data[i], '!', '~');
        assert_int_equal(decode(buf_str(&text), decoded, length - 1), -1);
        assert_int_equal(decode(buf_str(&text), decoded, length), length);
        assert_memory_equal(decoded, bytes, length);
        buf_free(&text);
    }
}

TEST(encodings_are_printable_and_reversible) {
    char out[8];
    check_round_trips(percent_encode, percent_decode);
    check_round_trips(percent_escape, percent_decode);
    check_round_trips(base64_encode, base64_decode);
    assert_int_equal(percent_decode(STR("%4"), out, sizeof out), -1);
    assert_int_equal(percent_decode(STR("%zz"), out, sizeof out), -1);
}

TEST(base64_is_that_of_rfc_4648) {
    static const char *const spelled[] = {"", "Zg==", "Zm8=", "Zm9v", "Zm9vYg==", "Zm9vYmE="};
    static const char *const bad[] = {"a*==", "Zg", "Zg=", "Z===", "====", "Zg==Zg==", "Z=g="};
    char out[8];
    for (size_t length = 0; length < COUNT_OF(spelled); length++) {
        struct buf text = {0};
        base64_encode(&text, (struct str){"fooba", length});
        assert_str(buf_str(&text), str_of(spelled[length]));
        buf_free(&text);
    }
    assert_int_equal(base64_decode(STR("+/+/"), out, sizeof out), 3);
    assert_memory_equal(out, "\xfb\xff\xbf", 3);
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(base64_decode(str_of(bad[i]), out, sizeof out), -1);
}

TEST(a_region_gives_back_only_whole_pages) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    struct region region = {0};
    assert_true(region_reserve(&region, 2 * HUGE_PAGE));
    assert_false(region_extend(&region, 2 * HUGE_PAGE + 1));
    assert_true(region_extend(&region, 3 * page));
    memset(region.start, 1, 3 * page);
    region_release(&region, 1, 3 * page - 2);
    for (size_t i = 0; i < 3 * page; i++)
        assert_int_equal(region.start[i], i / page != 1);
    region_free(&region);
}

TEST(counters_add_up_and_a_reset_spares_levels) {
    static struct stats threads[2];
    struct stat_totals totals;
    for (unsigned i = 0; i < COUNT_OF(threads); i++) {
        stats_register(&threads[i]);
        stat_add(&threads[i], get_misses, 5);
        group_add(&threads[i], 1 + i, curr_items, 3);
    }
    stats_sum(&totals);
    assert_int_equal(totals.counters[COUNTER_get_misses], 10);
    stats_reset();
    stats_sum(&totals);
    assert_int_equal(totals.counters[COUNTER_get_misses], 0);
    assert_int_equal(totals.groups[0][GROUP_COUNTER_curr_items], 6);
    assert_int_equal(stats_level(GROUP_COUNTER_curr_items), 6);
    stats_forget_all();
}

/* A sum can see one thread's removal and miss the addition by another that came before it. */
TEST(a_level_never_reads_below_zero) {
    static struct stats remover;
    stats_register(&remover);
    group_add(&remover, 1, curr_items, UINT64_MAX);
    uint64_t level = stats_level(GROUP_COUNTER_curr_items);
    stats_forget_all();
    assert_int_equal(level, 0);
}

TEST(a_refused_setting_says_why_and_keeps_its_value) {
    static const char *const bad[] = {"", "0", "-3", "3x", "1,024", "101%", "99999999999g"};
    const struct option_info *option = option_of(&settings.maxbytes);
    struct buf why = {0};
    options_reset();
    assert_true(option_set(option, &settings, STR("3G"), &why));
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_false(option_set(option, &settings, str_of(bad[i]), &why));
        assert_true(why.len > 0);
        assert_int_equal(settings.maxbytes, 3 * GB);
        buf_free(&why);
    }
}

TEST(a_limited_message_is_allowed_once_a_minute) {
    struct log_limit limit = {0};
    assert_true(log_allowed(&limit));
    test_clock_advance(59000);
    assert_false(log_allowed(&limit));
    test_clock_advance(2000);
    assert_true(log_allowed(&limit));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_parse_whole_or_not_at_all),
        cmocka_unit_test(numbers_print_as_printf_prints_them),
        cmocka_unit_test(a_line_splits_into_the_same_tokens_at_once_as_one_by_one),
        cmocka_unit_test(tokens_end_at_a_space_wherever_it_falls),
        cmocka_unit_test(text_is_cut_trimmed_and_compared),
        cmocka_unit_test(a_buffer_grows_to_fit_what_is_printed),
        cmocka_unit_test(encodings_are_printable_and_reversible),
        cmocka_unit_test(base64_is_that_of_rfc_4648),
        cmocka_unit_test(a_region_gives_back_only_whole_pages),
        cmocka_unit_test(counters_add_up_and_a_reset_spares_levels),
        cmocka_unit_test(a_level_never_reads_below_zero),
        cmocka_unit_test(a_refused_setting_says_why_and_keeps_its_value),
        cmocka_unit_test(a_limited_message_is_allowed_once_a_minute),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
