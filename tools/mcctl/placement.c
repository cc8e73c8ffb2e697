#include "tools/mcctl/placement.h"

#include <libhashkit-1.0/hashkit.h>
#include <math.h>
#include <stdlib.h>
#include <zlib.h>

#include "tools/mcctl/console.h"

#define DEFAULT_PORT 11211
#define DJB_SEED 5381
#define CONSISTENT_POINTS 100
#define LIBMEMCACHED_RING_SERVERS 100
#define KETAMA_POINTS 160
#define POINTS_PER_DIGEST 4
#define MD5_BYTES 16
#define PHP_MEMCACHE_POINTS 160
#define PHP_MEMCACHE_SLOTS 1024

struct point {
    uint32_t position;
    uint32_t server;
};

struct placement {
    const struct scheme *scheme;
    const struct server_list *servers;
    struct point *points;
    size_t point_count;
};

struct rule {
    const char *name;
    void (*build)(struct placement *);
    size_t (*locate)(const struct placement *, struct str key);
    bool is_libmemcached;
    const char *socket_port; /* what follows a Unix socket's path in the name of a point */
    const char *variant_of;
};

/* Rings. */

static void add_point(struct placement *placement, uint32_t position, size_t server) {
    placement->points = grown(placement->points, placement->point_count, sizeof(struct point));
    placement->points[placement->point_count++] = (struct point){position, (uint32_t)server};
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

/* libmemcached, and twemproxy, which imitates its ketama ring. These are computed here because the
 * library aborts the program when a ring has more than 100 servers. */

static size_t locate_modula(const struct placement *placement, struct str key) {
    return libhashkit_one_at_a_time(key.at, key.len) % placement->servers->count;
}

/* The text whose hash places a point: "host:port-number", without the port if it is 11211. */
static struct str name_point(struct buf *name, const struct placement *placement, size_t index,
                             unsigned number) {
    const struct server *server = &placement->servers->at[index];
    name->len = 0;
    buf_printf(name, "%s%s", server->host,
               server->port ? "" : placement->scheme->rule->socket_port);
    if (server->port && server->port != DEFAULT_PORT)
        buf_printf(name, ":%u", server->port);
    buf_printf(name, "-%u", number);
    return buf_str(name);
}

static size_t total_weight(const struct server_list *servers) {
    size_t total = 0;
    for (size_t i = 0; i < servers->count; i++)
        total += servers->at[i].weight;
    return total;
}

static void build_ketama(struct placement *placement) {
    const struct server_list *servers = placement->servers;
    float all_weight = (float)total_weight(servers);
    struct buf name = {0};
    for (size_t i = 0; i < servers->count; i++) {
        /* In single precision and in this order, since the clients' rounding decides the count. */
        float share = (float)servers->at[i].weight / all_weight;
        unsigned digests =
            (unsigned)floorf(share * KETAMA_POINTS / POINTS_PER_DIGEST * (float)servers->count);
        for (unsigned number = 0; number < digests; number++) {
            uint32_t words[POINTS_PER_DIGEST];
            struct str text = name_point(&name, placement, i, number);
            libhashkit_md5_signature((const uint8_t *)text.at, text.len, (uint8_t *)words);
            for (size_t word = 0; word < POINTS_PER_DIGEST; word++)
                add_point(placement, le32toh(words[word]), i);
        }
    }
    buf_free(&name);
    sort_ring(placement);
}

/* One weight above 1 makes libmemcached take ketama's ring, though not its hash of the key. */
static void build_consistent(struct placement *placement) {
    if (total_weight(placement->servers) > placement->servers->count) {
        build_ketama(placement);
        return;
    }
    struct buf name = {0};
    for (size_t i = 0; i < placement->servers->count; i++) {
        for (unsigned number = 0; number < CONSISTENT_POINTS; number++) {
            struct str text = name_point(&name, placement, i, number);
            add_point(placement, libhashkit_one_at_a_time(text.at, text.len), i);
        }
    }
    buf_free(&name);
    sort_ring(placement);
}

static size_t locate_consistent(const struct placement *placement, struct str key) {
    return next_on_ring(placement, libhashkit_one_at_a_time(key.at, key.len));
}

static size_t locate_ketama(const struct placement *placement, struct str key) {
    return next_on_ring(placement, libhashkit_md5(key.at, key.len));
}

static size_t locate_twemproxy(const struct placement *placement, struct str key) {
    return next_on_ring(placement, libhashkit_fnv1a_64(key.at, key.len));
}

/* php-memcache: a CRC-32 ring, of which only evenly spaced slots are looked up. */

static uint32_t crc_of(struct str text) {
    return (uint32_t)crc32_z(0, (const Bytef *)text.at, text.len);
}

static void build_php_memcache(struct placement *placement) {
    struct buf label = {0};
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

/* python-memcache: a list that repeats each server by its weight. */

static void build_python_memcache(struct placement *placement) {
    for (size_t i = 0; i < placement->servers->count; i++)
        for (unsigned copy = 0; copy < placement->servers->at[i].weight; copy++)
            add_point(placement, 0, i);
}

static size_t locate_python_memcache(const struct placement *placement, struct str key) {
    return placement->points[libhashkit_crc32(key.at, key.len) % placement->point_count].server;
}

/* Before version 1.60, a hash of zero counted as one. */
static size_t locate_old_python_memcache(const struct placement *placement, struct str key) {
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
    unsigned char digest[MD5_BYTES];
    char hex[2 * sizeof(digest)];
    libhashkit_md5_signature((const unsigned char *)text.at, text.len, digest);
    for (size_t i = 0; i < sizeof(digest); i++) {
        hex[2 * i] = digits[digest[i] >> 4];
        hex[2 * i + 1] = digits[digest[i] & 15];
    }
    return time33(0, (struct str){hex, sizeof(hex)});
}

static void build_time33_ring(struct placement *placement) {
    for (size_t i = 0; i < placement->servers->count; i++)
        add_point(placement, time33_of_md5(str_of(placement->servers->at[i].name)), i);
    sort_ring(placement);
}

static size_t locate_time33_ring(const struct placement *placement, struct str key) {
    return next_on_ring(placement, time33_of_md5(key));
}

/* PHP's addServer() gives a Unix socket the default port, where all other ways give it port 0. */
static const struct rule rules[] = {
    {"modula", NULL, locate_modula, .is_libmemcached = true},
    {"consistent", build_consistent, locate_consistent, true, .socket_port = ":0"},
    {"ketama", build_ketama, locate_ketama, true, .socket_port = ":0"},
    {"consistent-addserver", build_consistent, locate_consistent, true, "", "consistent"},
    {"ketama-addserver", build_ketama, locate_ketama, true, "", "ketama"},
    {"twemproxy", build_ketama, locate_twemproxy, .socket_port = ":"},
    {"php-memcache", build_php_memcache, .locate = locate_php_memcache},
    {"python-memcache", build_python_memcache, .locate = locate_python_memcache},
    {"python-memcache-1.59", build_python_memcache, locate_old_python_memcache,
     .variant_of = "python-memcache"},
    {"pymemcache", .locate = locate_pymemcache},
    {"time33", .locate = locate_time33},
    {"time33-ring", build_time33_ring, .locate = locate_time33_ring},
};

const struct rule *rule_at(size_t index) {
    return index < COUNT_OF(rules) ? &rules[index] : NULL;
}

const struct rule *rule_named(const char *name) {
    for (const struct rule *rule = rules; rule < rules + COUNT_OF(rules); rule++)
        if (str_is(str_of(name), rule->name))
            return rule;
    die("'%s' is not a placement; choose from auto, %s", name, rule_names());
}

const char *rule_name(const struct rule *rule) {
    return rule->name;
}

const char *rule_names(void) {
    static struct buf names;
    names.len = 0;
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        buf_printf(&names, "%s%s", i > 0 ? ", " : "", rules[i].name);
    return allocated(names.data);
}

bool rule_is_libmemcached(const struct rule *rule) {
    return rule->is_libmemcached;
}

bool rule_is_variant_of(const struct rule *rule, const struct rule *other) {
    return rule->variant_of && strcmp(rule->variant_of, other->name) == 0;
}

size_t rule_client_limit(const struct rule *rule) {
    return rule->is_libmemcached && rule->build ? LIBMEMCACHED_RING_SERVERS : SIZE_MAX;
}

size_t scheme_prefix_length(const struct scheme *scheme, struct str key) {
    size_t longest = 0;
    for (size_t i = 0; i < scheme->prefixes.count; i++) {
        struct str prefix = scheme->prefixes.at[i];
        if (prefix.len < key.len && str_starts_with(key, prefix))
            longest = MAX(longest, prefix.len);
    }
    return longest;
}

struct placement *placement_new(const struct scheme *scheme, const struct server_list *servers) {
    struct placement *placement = allocated(malloc(sizeof(*placement)));
    *placement = (struct placement){.scheme = scheme, .servers = servers};
    if (scheme->rule->build)
        scheme->rule->build(placement);
    return placement;
}

void placement_free(struct placement *placement) {
    free(placement->points);
    free(placement);
}

size_t placement_hash(const struct placement *placement, struct str text) {
    return placement->servers->count == 1 ? 0 : placement->scheme->rule->locate(placement, text);
}

size_t placement_locate(const struct placement *placement, struct str key) {
    return placement_hash(placement, str_skip(key, scheme_prefix_length(placement->scheme, key)));
}

bool placement_holds(const struct placement *placement, size_t first, int index, size_t replicas) {
    size_t count = placement->servers->count;
    return index >= 0 && (size_t)index + ((size_t)index < first ? count : 0) - first <= replicas;
}
