/* How a worker divides its time. The system's clocks and the cache's side are played here. */
#include "base/real_time.h"
#include "net/pace.h"
#include "t/unit/unit.h"

#define US 1000
#define MS 1000000

static struct pace pace;
static uint64_t now_ns, cpu_ns;
static unsigned chores; /* each takes 4 us */
static bool declared;   /* overloaded */

static void work(uint64_t ns) {
    now_ns += ns;
    cpu_ns += ns;
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's name */
int __wrap_clock_gettime(clockid_t clock, struct timespec *time) {
    *time = timespec_of(clock == CLOCK_THREAD_CPUTIME_ID ? cpu_ns : now_ns);
    return 0;
}

uint64_t cache_now_ms(const struct cache_ctx *ctx __attribute__((unused))) {
    return now_ns / MS;
}

bool cache_has_chores(const struct cache_ctx *ctx __attribute__((unused))) {
    return chores > 0;
}

void cache_do_chore(struct cache_ctx *ctx __attribute__((unused))) {
    chores--;
    work(4 * US);
}

void cache_set_overloaded(struct cache_ctx *ctx __attribute__((unused)), bool overloaded) {
    declared = overloaded;
}

/* Each millisecond has a round of requests that takes this share of it, then that many chores, and
 * sleep for the rest. Returns whether the worker was ever overloaded. */
static bool run(unsigned ms, uint64_t percent, unsigned chores_each) {
    bool ever = false;
    while (ms-- > 0) {
        uint64_t end = now_ns + MS;
        work(percent * MS / 100);
        for (chores = chores_each; pace_after_round(&pace, NULL);)
            continue;
        now_ns = MAX(now_ns, end);
        ever |= declared;
    }
    return ever;
}

TEST(requests_are_looked_for_after_every_few_chores) {
    chores = 5;
    assert_true(pace_after_round(&pace, NULL));
    assert_int_equal(chores, 2);
    assert_false(pace_after_round(&pace, NULL));
    assert_int_equal(chores, 0);
}

TEST(overload_begins_when_requests_take_nearly_all_the_time_and_ends_well_below_that) {
    assert_false(run(1000, 85, 0));
    run(600, 95, 0);
    assert_true(declared);
    run(1000, 75, 0);
    assert_true(declared);
    run(600, 60, 0);
    assert_false(declared);
}

TEST(time_that_is_filled_with_chores_is_no_overload) {
    assert_false(run(1000, 60, 100));
}

TEST(a_short_burst_is_no_overload) {
    for (int burst = 0; burst < 20; burst++)
        assert_false(run(200, 100, 0) || run(130, 0, 0));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(requests_are_looked_for_after_every_few_chores),
        cmocka_unit_test(time_that_is_filled_with_chores_is_no_overload),
        cmocka_unit_test(a_short_burst_is_no_overload),
        cmocka_unit_test(
            overload_begins_when_requests_take_nearly_all_the_time_and_ends_well_below_that),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
