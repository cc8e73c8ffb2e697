#include "engine/compress/dictionary.h"

#include "base/grants.h"
#include "base/settings.h"

/* Dictionaries take at most 1/MEMORY_SHARE of the memory. */
#define MEMORY_SHARE 6
/* How long a current dictionary may wait for its first item. */
#define UNUSED_SECONDS_MAX 10

enum stage { STAGE_FREE, STAGE_CURRENT, STAGE_RETIRED };

/* Other threads read `stage` first, and the fields that follow only if it is not free. */
static struct dictionary {
    _Atomic(enum stage) stage;
    uint32_t spared_until; /* the second up to which it may go without an item */
    struct codebook book;
    uint64_t access_class, epoch;
} dictionaries[DICTIONARIES_MAX];

/* The codebooks' memory, as it was last set aside. */
static size_t memory;

uint64_t dictionary_epoch(void) {
    return (uint64_t)stripes.flush_epoch << 32 | grants_generation();
}

const struct codebook *dictionary_codebook(unsigned number) {
    return dictionaries[number].stage != STAGE_FREE ? &dictionaries[number].book : NULL;
}

bool dictionary_serves(unsigned number, uint64_t access_class) {
    const struct dictionary *dictionary = &dictionaries[number];
    return dictionary->stage == STAGE_CURRENT && dictionary->access_class == access_class &&
           dictionary->epoch == dictionary_epoch();
}

/* This and the learner form a handshake without a lock. The thread announces its codebook and then
 * reads the stage. The learner retires the dictionary and then reads the announcements. So either
 * the thread sees it retired, or the learner sees it in use and frees nothing. */
const struct codebook *dictionary_begin_compressing(struct cache_ctx *ctx, unsigned number,
                                                    uint64_t access_class) {
    ctx->compress.compressing_with = &dictionaries[number].book;
    if (dictionary_serves(number, access_class))
        return &dictionaries[number].book;
    dictionary_end_compressing(ctx);
    return NULL;
}

void dictionary_end_compressing(struct cache_ctx *ctx) {
    atomic_store_explicit(&ctx->compress.compressing_with, NULL, memory_order_release);
}

static bool anyone_compresses_with(const struct codebook *book) {
    for (unsigned i = 0; i < contexts.count; i++) {
        if (contexts.all[i].compress.compressing_with == book)
            return true;
    }
    return false;
}

/* Threads go on counting while they are added up. Releases are read first, so the hold that goes
 * with each is sure to be seen, and the sums are equal only if there was a moment with no hold. */
bool dictionary_is_held(unsigned number) {
    uint64_t releases = 0;
    uint64_t holds = 0;
    for (unsigned i = 0; i < contexts.count; i++)
        releases += contexts.all[i].compress.releases[number];
    for (unsigned i = 0; i < contexts.count; i++)
        holds += contexts.all[i].compress.holds[number];
    return holds != releases;
}

static void recount_memory(struct cache_ctx *ctx) {
    size_t before = memory;
    memory = 0;
    for (unsigned number = 0; number < DICTIONARIES_MAX; number++)
        memory += codebook_memory(&dictionaries[number].book);
    stat_add(&ctx->stats, dictionary_bytes, memory - before);
    pool_set_aside(ASIDE_DICTIONARIES, memory);
}

static void enter(struct cache_ctx *ctx, struct dictionary *dictionary, enum stage stage) {
    dictionary->spared_until = ctx->now_seconds + UNUSED_SECONDS_MAX;
    dictionary->stage = stage;
    stat_inc(&ctx->stats, dictionaries);
    recount_memory(ctx);
}

int dictionary_add(struct cache_ctx *ctx, struct codebook *book, uint64_t access_class,
                   uint64_t epoch) {
    int number = 0;
    while (number < DICTIONARIES_MAX && dictionaries[number].stage != STAGE_FREE)
        number++;
    if (number == DICTIONARIES_MAX ||
        memory + codebook_memory(book) > (size_t)settings.maxbytes / MEMORY_SHARE) {
        codebook_free(book);
        return NO_DICTIONARY;
    }
    struct dictionary *dictionary = &dictionaries[number];
    dictionary->book = *book;
    dictionary->access_class = access_class;
    dictionary->epoch = epoch;
    enter(ctx, dictionary, STAGE_CURRENT);
    return number;
}

enum codec_status dictionary_restore(struct cache_ctx *ctx, unsigned number, struct str content) {
    if (number >= DICTIONARIES_MAX || dictionaries[number].stage != STAGE_FREE)
        return CODEC_DAMAGED;
    enum codec_status status = codebook_load(&dictionaries[number].book, content);
    if (status == CODEC_OK)
        enter(ctx, &dictionaries[number], STAGE_RETIRED);
    return status;
}

static bool is_still_useful(const struct cache_ctx *ctx, unsigned number) {
    struct dictionary *dictionary = &dictionaries[number];
    bool held = dictionary_is_held(number);
    if (held && dictionary->spared_until != 0)
        dictionary->spared_until = 0;
    return dictionary->epoch == dictionary_epoch() &&
           (held || ctx->now_seconds < dictionary->spared_until);
}

/* Only a thread that compresses can take a first hold. So once none does, the holds of a retired
 * dictionary cannot rise from zero again. */
static void free_unused_parts(struct cache_ctx *ctx, unsigned number) {
    struct dictionary *dictionary = &dictionaries[number];
    if (dictionary->book.for_compressing && !anyone_compresses_with(&dictionary->book)) {
        codebook_stop_compressing(&dictionary->book);
        recount_memory(ctx);
    }
    if (!dictionary->book.for_compressing && !dictionary_is_held(number)) {
        dictionary->stage = STAGE_FREE;
        codebook_free(&dictionary->book);
        stat_add(&ctx->stats, dictionaries, -(uint64_t)1);
        recount_memory(ctx);
    }
}

void dictionaries_tidy(struct cache_ctx *ctx, uint64_t needed) {
    for (unsigned number = 0; number < DICTIONARIES_MAX; number++) {
        struct dictionary *dictionary = &dictionaries[number];
        if (dictionary->stage == STAGE_CURRENT &&
            !(needed >> number & 1 && is_still_useful(ctx, number)))
            dictionary->stage = STAGE_RETIRED;
        if (dictionary->stage == STAGE_RETIRED)
            free_unused_parts(ctx, number);
    }
}

void dictionaries_destroy(void) {
    for (unsigned number = 0; number < DICTIONARIES_MAX; number++) {
        dictionaries[number].stage = STAGE_FREE;
        codebook_free(&dictionaries[number].book);
    }
    memory = 0;
}
