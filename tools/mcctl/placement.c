#include "tools/mcctl/placement.h"

#include <libhashkit-1.0/hashkit.h>
#include <libmemcached/memcached.h>
#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

#include "tools/mcctl/console.h"

#define DJB_SEED 5381
#define PHP_MEMCACHE_POINTS 160
#define PHP_MEMCACHE_SLOTS 1024

struct point {
    uint32_t position;
    uint32_t server;
};

struct placement {
    const struct rule *rule;
    const struct server_list *servers;
    memcached_st *library;
    struct point *points;
    size_t point_count;
};

struct rule {
    const char *name;
    void (*build)(struct placement *);
    size_t (*locate)(const struct placement *, struct str key);
    bool has_replicas;
};

/* The rules that libmemcached has. It only computes here, and never connects. */

static void start_library(struct placement *placement, memcached_behavior_t behavior,
                          uint64_t value) {
    memcached_st *library = placement->library = allocated(memcached_create(NULL));
    memcached_behavior_set(library, behavior, value); /* first, or the ring ignores weights */
    for (size_t i = 0; i < placement->servers->count; i++) {
        const struct server *server = &placement->servers->at[i];
        memcached_return_t status = memcached_server_add_with_weight(
            library, server->host, (in_port_t)server->port, server->weight);
        if (memcached_failed(status))
            die("%s: %s", server->name, memcached_strerror(library, status));
    }
}

static void build_modula(struct placement *placement) {
    start_library(placement, MEMCACHED_BEHAVIOR_DISTRIBUTION, MEMCACHED_DISTRIBUTION_MODULA);
}

static void build_consistent(struct placement *placement) {
    start_library(placement, MEMCACHED_BEHAVIOR_DISTRIBUTION, MEMCACHED_DISTRIBUTION_CONSISTENT);
}

static void build_ketama(struct placement *placement) {
    start_library(placement, MEMCACHED_BEHAVIOR_KETAMA_WEIGHTED, true);
}

static void build_twemproxy(struct placement *placement) {
    build_ketama(placement);
    memcached_behavior_set(placement->library, MEMCACHED_BEHAVIOR_HASH, MEMCACHED_HASH_FNV1A_64);
}

static size_t locate_by_library(const struct placement *placement, struct str key) {
    return memcached_generate_hash(placement->library, key.at, key.len);
}

/* Rings. */

static void add_point(struct placement *placement, uint32_t position, size_t server) {
    placement->points[placement->point_count++] = (struct point){position, (uint32_t)server};
}

static void reserve_points(struct placement *placement, size_t per_weight) {
    size_t count = 0;
    for (size_t i = 0; i < placement->servers->count; i++)
        count += placement->servers->at[i].weight * per_weight;
    CHECK(count > 0);
    placement->points = allocated(calloc(count, sizeof(struct point)));
}

static int compare_points(const void *left, const void *right) {
    const struct point *a = left;
    const struct point *b = right;
    return (a->position > b->position) - (a->position < b->position);
}

static void sort_ring(struct placement *placement) {
    qsort(placement->points, placement->point_count, sizeof(struct point), compare_points);
}

/* The server of the first point at or after `position`, going round. */
static size_t next_on_ring(const struct placement *placement, uint32_t position) {
    size_t low = 0;
    for (size_t high = placement->point_count; low < high;) {
        size_t middle = (low + high) / 2;
        if (placement->points[middle].position < position)
            low = middle + 1;
        else
            high = middle;
    }
    return placement->points[low < placement->point_count ? low : 0].server;
}

/* php-memcache: a CRC-32 ring, of which only evenly spaced slots are looked up. */

static uint32_t crc_of(struct str text) {
    return (uint32_t)crc32_z(0, (const Bytef *)text.at, text.len);
}

static void build_php_memcache(struct placement *placement) {
    struct buf label = {0};
    reserve_points(placement, PHP_MEMCACHE_POINTS);
    for (size_t i = 0; i < placement->servers->count; i++) {
        const struct server *server = &placement->servers->at[i];
        for (unsigned point = 0; point < server->weight * PHP_MEMCACHE_POINTS; point++) {
            label.len = 0;
            buf_printf(&label, "%s%s:%u-%u", server->port ? "" : "unix://", server->host,
                       server->port, point);
            add_point(placement, crc_of(buf_str(&label)), i);
        }
    }
    buf_free(&label);
    sort_ring(placement);
}

static size_t locate_php_memcache(const struct placement *placement, struct str key) {
    uint32_t slot = crc_of(key) % PHP_MEMCACHE_SLOTS;
    return next_on_ring(placement, slot * (UINT32_MAX / PHP_MEMCACHE_SLOTS));
}

/* python-memcache: a list that repeats each server by its weight. A zero hash counts as one. */

static void build_python_memcache(struct placement *placement) {
    reserve_points(placement, 1);
    for (size_t i = 0; i < placement->servers->count; i++)
        for (unsigned copy = 0; copy < placement->servers->at[i].weight; copy++)
            add_point(placement, 0, i);
}

static size_t locate_python_memcache(const struct placement *placement, struct str key) {
    uint32_t hash = libhashkit_crc32(key.at, key.len);
    return placement->points[MAX(hash, 1) % placement->point_count].server;
}

/* pymemcache: the server whose "name-key" has the highest hash. That is MurmurHash3 with seed 0
 * (libhashkit's has another), over the low byte of each character of a Python string. */

struct murmur {
    uint32_t hash;
    uint32_t block;
    uint32_t length;
};

static uint32_t rotate(uint32_t word, int bits) {
    return word << bits | word >> (32 - bits);
}

static uint32_t scramble(uint32_t block) {
    return rotate(block * 0xcc9e2d51, 15) * 0x1b873593;
}

static void murmur_add(struct murmur *state, struct str utf8) {
    for (size_t i = 0; i < utf8.len;) {
        uint8_t low_byte = (uint8_t)utf8.at[i++];
        while (i < utf8.len && (utf8.at[i] & 0xc0) == 0x80)
            low_byte = (uint8_t)(low_byte << 6 | (utf8.at[i++] & 0x3f));
        state->block |= (uint32_t)low_byte << state->length % 4 * 8;
        if (++state->length % 4 == 0) {
            state->hash = rotate(state->hash ^ scramble(state->block), 13) * 5 + 0xe6546b64;
            state->block = 0;
        }
    }
}

static uint32_t murmur_finish(const struct murmur *state) {
    uint32_t hash = state->hash ^ scramble(state->block) ^ state->length;
    hash = (hash ^ hash >> 16) * 0x85ebca6b;
    hash = (hash ^ hash >> 13) * 0xc2b2ae35;
    return hash ^ hash >> 16;
}

static size_t locate_pymemcache(const struct placement *placement, struct str key) {
    const struct server *servers = placement->servers->at;
    size_t best = 0;
    uint32_t best_score = 0;
    for (size_t i = 0; i < placement->servers->count; i++) {
        struct murmur state = {0};
        murmur_add(&state, str_of(servers[i].name));
        murmur_add(&state, STR("-"));
        murmur_add(&state, key);
        uint32_t score = murmur_finish(&state);
        if (score > best_score ||
            (score == best_score && strcmp(servers[i].name, servers[best].name) > 0)) {
            best = i;
            best_score = score;
        }
    }
    return best;
}

/* time33, modulo the number of servers or on a ring with one point for each. */

static uint32_t time33(uint32_t hash, struct str text) {
    for (size_t i = 0; i < text.len; i++)
        hash = hash * 33 + (uint8_t)text.at[i];
    return hash & INT32_MAX;
}

static size_t locate_time33(const struct placement *placement, struct str key) {
    return time33(DJB_SEED, key) % placement->servers->count;
}

static uint32_t time33_of_md5(struct str text) {
    static const char digits[] = "0123456789abcdef";
    unsigned char digest[16];
    char hex[2 * sizeof(digest)];
    libhashkit_md5_signature((const unsigned char *)text.at, text.len, digest);
    for (size_t i = 0; i < sizeof(digest); i++) {
        hex[2 * i] = digits[digest[i] >> 4];
        hex[2 * i + 1] = digits[digest[i] & 15];
    }
    return time33(0, (struct str){hex, sizeof(hex)});
}

static void build_time33_ring(struct placement *placement) {
    reserve_points(placement, 1);
    for (size_t i = 0; i < placement->servers->count; i++)
        add_point(placement, time33_of_md5(str_of(placement->servers->at[i].name)), i);
    sort_ring(placement);
}

static size_t locate_time33_ring(const struct placement *placement, struct str key) {
    return next_on_ring(placement, time33_of_md5(key));
}

static const struct rule rules[] = {
    {"modula", build_modula, locate_by_library, true},
    {"consistent", build_consistent, locate_by_library, true},
    {"ketama", build_ketama, locate_by_library, true},
    {"twemproxy", build_twemproxy, locate_by_library, false},
    {"php-memcache", build_php_memcache, locate_php_memcache, false},
    {"python-memcache", build_python_memcache, locate_python_memcache, false},
    {"pymemcache", NULL, locate_pymemcache, false},
    {"time33", NULL, locate_time33, false},
    {"time33-ring", build_time33_ring, locate_time33_ring, false},
};

struct placement *placement_new(const char *name, const struct server_list *servers) {
    for (const struct rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        if (!str_is(str_of(name), rule->name))
            continue;
        struct placement *placement = allocated(malloc(sizeof(*placement)));
        *placement = (struct placement){.rule = rule, .servers = servers};
        if (rule->build)
            rule->build(placement);
        return placement;
    }
    die("'%s' is not a placement; choose from %s", name, placement_names());
}

void placement_free(struct placement *placement) {
    if (placement->library)
        memcached_free(placement->library);
    free(placement->points);
    free(placement);
}

size_t placement_locate(const struct placement *placement, struct str key) {
    return placement->servers->count == 1 ? 0 : placement->rule->locate(placement, key);
}

bool placement_has_replicas(const struct placement *placement) {
    return placement->rule->has_replicas;
}

const char *placement_names(void) {
    static struct buf names;
    names.len = 0;
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        buf_printf(&names, "%s%s", i > 0 ? ", " : "", rules[i].name);
    return allocated(names.data);
}
