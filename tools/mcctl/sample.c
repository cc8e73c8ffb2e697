#include "tools/mcctl/sample.h"

#include <math.h>
#include <stdlib.h>

#include "tools/mcctl/marks.h"
#include "tools/mcctl/options.h"
#include "tools/mcctl/pool.h"

#define SAMPLE_KEYS 30000
#define MIN_KEYS_PER_SERVER 64

/* Evidence is counted in bits: n bits would come about by chance once in 2^n tries. A prefix needs
 * more than a whole scheme does, because thousands of possible prefixes are tried. */
#define BITS_FOR_A_SCHEME 20
#define BITS_FOR_A_PREFIX 30

/* A prefix may leave this share of its keys unexplained, since any pool can hold leftovers. */
#define KEYS_PER_EXCEPTION 16

/* Taking the sample */

struct sampler {
    struct sample sample;
    struct pool pool;
    size_t quota; /* keys from each server */
};

struct sampled_server {
    struct marks marks;
    size_t keys_taken;
};

static void open_marks(struct wire *wire, void *result) {
    struct sampled_server *server = result;
    struct server_stats stats = query_stats(wire);
    marks_open(&server->marks, wire, &stats);
}

static bool take_key(void *context, size_t index, const struct listed *item) {
    struct sampler *sampler = context;
    struct sample *sample = &sampler->sample;
    struct sampled_server *server = sampler->pool.members[index].result;
    if (mark_is_leftover(marks_lookup(&server->marks, item->cas), sample->from, sample->to))
        return true;
    sample->at = grown(sample->at, sample->count, sizeof(*sample->at));
    sample->at[sample->count++] =
        (struct sighting){{string_of(item->key), item->key.len},
                          (int)index,
                          servers_find(sample->to, sample->from->at[index].name)};
    return ++server->keys_taken < sampler->quota;
}

static int compare_keys(const void *left, const void *right) {
    const struct sighting *a = left;
    const struct sighting *b = right;
    return str_compare(a->key, b->key);
}

struct sample sample_take(const struct server_list *from, const struct server_list *to) {
    struct sampler sampler = {{.from = from, .to = to},
                              pool_new(from, sizeof(struct sampled_server)),
                              MAX(SAMPLE_KEYS / from->count, MIN_KEYS_PER_SERVER)};
    pool_ask(&sampler.pool, open_marks);
    pool_list(&sampler.pool, NULL, take_key, &sampler);
    for (struct member *member = sampler.pool.members; member < sampler.pool.end; member++)
        marks_close(&((struct sampled_server *)member->result)->marks);
    if (pool_close(&sampler.pool) != EXIT_SUCCESS)
        die("cannot check the placement without the keys of every server");
    if (sampler.sample.count > 0)
        qsort(sampler.sample.at, sampler.sample.count, sizeof(struct sighting), compare_keys);
    return sampler.sample;
}

void sample_free(struct sample *sample) {
    for (size_t i = 0; i < sample->count; i++)
        free((char *)sample->at[i].key.at);
    free(sample->at);
}

/* Judging a scheme */

struct trial {
    const struct sample *sample;
    struct scheme scheme;
    struct placement *before;
    struct placement *after;
};

/* A key that has moved already is no evidence either way: an earlier run or a switched client may
 * have put it there. */
enum position { AT_HOME, MOVED, MISPLACED };

/* Where a key stands if clients leave its first `skipped` bytes out of the hash. */
static enum position position_of(const struct trial *trial, const struct sighting *seen,
                                 size_t skipped) {
    struct str hashed = str_skip(seen->key, skipped);
    if (placement_holds(trial->before, placement_hash(trial->before, hashed), seen->from_index,
                        options.replicas))
        return AT_HOME;
    if (placement_holds(trial->after, placement_hash(trial->after, hashed), seen->to_index,
                        options.replicas))
        return MOVED;
    return MISPLACED;
}

static double bits_of_evidence(const struct sample *sample, size_t keys_at_home) {
    return (double)keys_at_home *
           log2((double)sample->from->count / (double)(options.replicas + 1));
}

/* Whether the keys that share the first `length` bytes of `first`, and follow it in the sample, are
 * at home when hashed without those bytes, and only then. Keys that have a longer known prefix
 * belong to another client, and do not count. */
static bool is_prefix_in_use(const struct trial *trial, const struct sighting *first,
                             size_t length) {
    const struct sample *sample = trial->sample;
    struct str prefix = {first->key.at, length};
    size_t counts[MISPLACED + 1] = {0};
    size_t misplaced_otherwise = 0;
    for (const struct sighting *seen = first;
         seen < sample->at + sample->count && str_starts_with(seen->key, prefix); seen++) {
        size_t known = scheme_prefix_length(&trial->scheme, seen->key);
        if (seen->key.len == length || known >= length)
            continue;
        counts[position_of(trial, seen, length)]++;
        misplaced_otherwise += position_of(trial, seen, known) == MISPLACED;
        if (counts[MISPLACED] > 2 + counts[AT_HOME] / KEYS_PER_EXCEPTION)
            return false; /* A wrong guess shows within a few keys. */
    }
    return counts[MISPLACED] <= counts[AT_HOME] / KEYS_PER_EXCEPTION &&
           counts[MISPLACED] < misplaced_otherwise &&
           bits_of_evidence(sample, counts[AT_HOME]) >= BITS_FOR_A_PREFIX;
}

/* Tries each prefix that enough keys share, once, at the first key that has it. Going backwards
 * through the sample tries a prefix only after all those that extend it. */
static void find_prefixes(struct trial *trial) {
    const struct sample *sample = trial->sample;
    if (bits_of_evidence(sample, sample->count) < BITS_FOR_A_PREFIX)
        return;
    size_t enough_keys = (size_t)(BITS_FOR_A_PREFIX / bits_of_evidence(sample, 1));
    for (size_t i = sample->count - enough_keys + 1; i-- > 0;) {
        const struct sighting *first = &sample->at[i];
        size_t tried_later = i > 0 ? shared_length(first[-1].key, first->key) : 0;
        for (size_t length = shared_length(first->key, first[enough_keys - 1].key);
             length > tried_later; length--)
            if (is_prefix_in_use(trial, first, length))
                str_list_add(&trial->scheme.prefixes, (struct str){first->key.at, length});
    }
}

struct fit sample_fit(const struct sample *sample, struct scheme scheme) {
    struct trial trial = {.sample = sample, .scheme = scheme};
    trial.before = placement_new(&trial.scheme, sample->from);
    trial.after = placement_new(&trial.scheme, sample->to);
    if (rule_is_libmemcached(scheme.rule))
        find_prefixes(&trial);

    struct fit fit = {.scheme = trial.scheme};
    for (const struct sighting *seen = sample->at; seen < sample->at + sample->count; seen++) {
        enum position position =
            position_of(&trial, seen, scheme_prefix_length(&trial.scheme, seen->key));
        fit.at_home += position == AT_HOME;
        if (position == MISPLACED && fit.misplaced++ == 0)
            fit.example = seen;
    }
    placement_free(trial.before);
    placement_free(trial.after);
    return fit;
}

bool sample_confirms(const struct sample *sample, const struct fit *fit) {
    return bits_of_evidence(sample, fit->at_home) >= BITS_FOR_A_SCHEME;
}
