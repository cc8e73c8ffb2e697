/* unit.h: cmocka, with the headers that it wants before it. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/str.h"

#define assert_str(actual, expected)                                                               \
    do {                                                                                           \
        struct str actual_ = (actual), expected_ = (expected);                                     \
        assert_int_equal(actual_.len, expected_.len);                                              \
        assert_true(actual_.len == 0 || str_compare(actual_, expected_) == 0);                     \
    } while (0)

/* Defines a test that has no use for cmocka's state. */
#define TEST(name) static void name(void **state __attribute__((unused)))
