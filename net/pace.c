#include "net/pace.h"

#include "base/real_time.h"

/* No further chore is begun after this long. */
#define CHORES_NS 10000

/* A worker is overloaded once requests take the first share of a period, and until they take less
 * than the second. A burst that is shorter than a period is waited out. */
#define PERIOD_MS 250
#define OVERLOAD_BEGINS 0.9
#define OVERLOAD_ENDS 0.7

static void end_period(struct pace *pace, struct cache_ctx *ctx) {
    uint64_t now_ns = real_time_ns(), cpu_ns = thread_cpu_ns();
    double load = ((double)cpu_ns - (double)pace->cpu_ns) / (double)(now_ns - pace->began_ns);
    bool overloaded = load > (pace->overloaded ? OVERLOAD_ENDS : OVERLOAD_BEGINS);
    *pace = (struct pace){cache_now_ms(ctx) + PERIOD_MS, now_ns, cpu_ns, overloaded};
    cache_set_overloaded(ctx, overloaded);
}

static void do_chores(struct pace *pace, struct cache_ctx *ctx) {
    uint64_t began_ns = real_time_ns(), spent_ns;
    do {
        cache_do_chore(ctx);
        spent_ns = real_time_ns() - began_ns;
    } while (spent_ns < CHORES_NS && cache_has_chores(ctx));
    pace->cpu_ns += spent_ns;
}

bool pace_after_round(struct pace *pace, struct cache_ctx *ctx) {
    if (unlikely(cache_now_ms(ctx) >= pace->ends_ms))
        end_period(pace, ctx);
    if (!cache_has_chores(ctx))
        return false;
    do_chores(pace, ctx);
    return cache_has_chores(ctx);
}
