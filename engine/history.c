#include "engine/history.h"

struct policy policy;

const uint16_t age_class_starts[POLICY_AGES + 1] = {
    0, 1, 2, 4, 6, 9, 12, 16, 20, 26, 34, 48, 64, 96, 160, AGE_OLDEST, POLICY_STAMPS};

static unsigned size_class_of(size_t size) {
    size = MAX(size, 32);
    unsigned top_bit = 63 - (unsigned)__builtin_clzll(size);
    unsigned in_halves = 2 * (top_bit - 5) + (size >> (top_bit - 1) & 1);
    /* The two ways of counting meet at 1 KB, which is both 2 to the 10th and class 10. */
    return MIN(MIN(in_halves, MAX(top_bit, 9)), POLICY_SIZES - 1);
}

uint16_t history_of(size_t size, unsigned uses, unsigned age) {
    unsigned kind = size_class_of(size) * POLICY_USES + MIN(uses, POLICY_USES - 1);
    return history_renewed((uint16_t)(kind * POLICY_STAMPS), MIN(age, AGE_OLDEST));
}
