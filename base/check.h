/* check.h: assertions of our own invariants, kept in release builds. Bad input never gets here. */
#pragma once

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#define CHECK(condition)                                                                           \
    (likely(condition) ? (void)0 : check_failed(#condition, __FILE__, __LINE__))

/* Names the broken invariant on stderr and aborts. */
_Noreturn void check_failed(const char *condition, const char *file, int line);
