# The tests. `make check` runs those in C, and builds what the rest need; scripts/test runs them all.
TESTS =
TEST_CLOCK = t/unit/test_clock.c t/unit/test_clock.h

check_PROGRAMS += t/memcached-clock
t_memcached_clock_SOURCES = $(memcached_SOURCES) t/clock_control.c $(TEST_CLOCK)
t_memcached_clock_LDADD = $(memcached_LDADD)
