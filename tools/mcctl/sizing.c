/* sizing.c: the sizing command. Each server's `stats sizing` says how many of its gets would have
 * hit at other values of -m. A pool's curve is for scaling every server by the same factor. */
#include <math.h>
#include <stdlib.h>

#include "tools/mcctl/json.h"
#include "tools/mcctl/options.h"
#include "tools/mcctl/pool.h"

#define BAR_WIDTH 50

/* A change in the hit ratio that is too small to act on. */
#define NEGLIGIBLE 0.005

struct point {
    double factor; /* of today's memory */
    double hits;
};

struct curve {
    double megabytes; /* today's */
    double gets;
    struct point *points; /* ascending; none if there has been too little traffic */
    size_t count;
};

static void add_point(struct curve *curve, double factor, double hits) {
    curve->points = grown(curve->points, curve->count, sizeof(*curve->points));
    curve->points[curve->count++] = (struct point){factor, hits};
}

static void read_curve(struct wire *wire, void *result) {
    struct curve *curve = result;
    stats_request(wire, "sizing");
    for (struct str name, value; stats_next(wire, &name, &value);) {
        double number = strtod(printable(value), NULL);
        uint64_t megabytes;
        if (str_eq(name, STR("limit_megabytes")))
            curve->megabytes = number;
        else if (str_eq(name, STR("gets")))
            curve->gets = number;
        else if (str_to_u64(str_cut(&name, ':'), &megabytes) && str_eq(name, STR("get_hits")))
            add_point(curve, (double)megabytes / curve->megabytes, number);
    }
    if (curve->megabytes == 0)
        wire_fail(wire, "gives no `stats sizing`, which takes quickslab 0.2.0 or later");
}

/* Between two points the curve is taken as straight, and beyond its ends as level. */
static double hits_at(const struct curve *curve, double factor) {
    const struct point *above = curve->points;
    while (above->factor < factor && above + 1 < curve->points + curve->count)
        above++;
    if (above == curve->points || above->factor <= factor)
        return above->hits;
    const struct point *below = above - 1;
    return below->hits +
           (above->hits - below->hits) * (factor - below->factor) / (above->factor - below->factor);
}

static double ratio_at(const struct curve *curve, double factor) {
    return curve->count > 0 ? hits_at(curve, factor) / curve->gets : NAN;
}

/* The server's curve, or NULL if it has none. */
static const struct curve *curve_of(const struct member *member) {
    const struct curve *curve = member->result;
    return !wire_failed(&member->wire) && curve->count > 0 ? curve : NULL;
}

/* Sums the servers that have a curve, at the factors of the one that reaches least far. */
static struct curve sum_curves(const struct pool *pool) {
    struct curve sum = {0};
    const struct curve *shortest = NULL;
    for (const struct member *member = pool->members; member < pool->end; member++) {
        const struct curve *curve = curve_of(member);
        if (!curve)
            continue;
        sum.megabytes += curve->megabytes;
        sum.gets += curve->gets;
        if (!shortest ||
            curve->points[curve->count - 1].factor < shortest->points[shortest->count - 1].factor)
            shortest = curve;
    }
    for (size_t i = 0; shortest && i < shortest->count; i++) {
        add_point(&sum, shortest->points[i].factor, 0);
        for (const struct member *member = pool->members; member < pool->end; member++)
            if (curve_of(member))
                sum.points[i].hits += hits_at(curve_of(member), sum.points[i].factor);
    }
    return sum;
}

static void print_effect(const struct curve *curve, double factor) {
    double now = ratio_at(curve, 1);
    double then = ratio_at(curve, factor);
    if (fabs(then - now) < NEGLIGIBLE)
        printf("would make almost no difference (%.1f%%)", then * 100);
    else
        printf("would %s it to %.1f%%", then > now ? "raise" : "lower", then * 100);
}

static void print_curve(const struct curve *curve) {
    printf("%8s %6s  HIT RATIO\n", "MEMORY", "");
    for (const struct point *point = curve->points; point < curve->points + curve->count; point++) {
        double ratio = point->hits / curve->gets;
        printf("%8s %5.2fx  ",
               format_figure(curve->megabytes * point->factor * MB, UNIT_BYTES).text,
               point->factor);
        print_bar(stdout, ratio, BAR_WIDTH);
        printf(" %5.1f%%%s\n", ratio * 100, point->factor == 1 ? " now" : "");
    }
    printf("\nThe hit ratio is %.1f%%, over %s gets. Half the memory ", ratio_at(curve, 1) * 100,
           format_figure(curve->gets, UNIT_COUNT).text);
    print_effect(curve, 0.5);
    printf(", and double ");
    print_effect(curve, 2);
    puts(".");
}

static void print_servers(const struct pool *pool) {
    int width = pool_name_width(pool);
    printf("\n%-*s %8s %7s %7s %7s\n", width, "SERVER", "MEMORY", "HALF", "NOW", "DOUBLE");
    for (const struct member *member = pool->members; member < pool->end; member++) {
        const struct curve *curve = member->result;
        if (wire_failed(&member->wire))
            continue;
        printf("%-*s %8s", width, member->wire.server->name,
               format_figure(curve->megabytes * MB, UNIT_BYTES).text);
        if (curve->count == 0)
            puts("  too little traffic to tell, so it is left out");
        else
            printf(" %6.1f%% %6.1f%% %6.1f%%\n", ratio_at(curve, 0.5) * 100,
                   ratio_at(curve, 1) * 100, ratio_at(curve, 2) * 100);
    }
}

static void write_curve(const void *result) {
    const struct curve *curve = result;
    json_string("status", curve->count > 0 ? "ok" : "too_little_traffic");
    json_number("megabytes", curve->megabytes);
    json_number("gets", curve->gets);
    json_number("hit_ratio", ratio_at(curve, 1));
    json_number("hit_ratio_at_half", ratio_at(curve, 0.5));
    json_number("hit_ratio_at_double", ratio_at(curve, 2));
    json_open_array("curve");
    for (const struct point *point = curve->points; point < curve->points + curve->count; point++) {
        json_open_object(NULL);
        json_number("factor", point->factor);
        json_number("megabytes", curve->megabytes * point->factor);
        json_number("hit_ratio", point->hits / curve->gets);
        json_close();
    }
    json_close();
}

int run_sizing(void) {
    struct pool pool = pool_new(&options.servers, sizeof(struct curve));
    pool_ask(&pool, read_curve);
    struct curve sum = sum_curves(&pool);
    bool has_answer = false;
    for (struct member *member = pool.members; member < pool.end; member++)
        has_answer |= !wire_failed(&member->wire);

    if (options.json) {
        json_open_object(NULL);
        if (has_answer)
            write_curve(&sum);
        pool_write_json(&pool, write_curve);
        json_close();
    } else if (sum.count > 0) {
        print_curve(&sum);
        if (options.servers.count > 1)
            print_servers(&pool);
    } else if (has_answer) {
        puts("There has been too little traffic to tell what less or more memory would do.");
    }
    free(sum.points);
    for (struct member *member = pool.members; member < pool.end; member++)
        free(((struct curve *)member->result)->points);
    return pool_close(&pool);
}
