#include "engine/compress/learn.h"

#include "base/clock.h"
#include "base/heap.h"
#include "engine/compress/compress.h"
#include "engine/compress/demand.h"
#include "engine/compress/train.h"
#include "engine/describe.h"

/* Trials begin when only 1/FREE_SHARE of the memory is free, so that a dictionary is ready by the
 * time the cache is full. */
#define FREE_SHARE 8

/* A dictionary's content is this fraction of the memory, within bounds. Past the upper one, values
 * shrink hardly any further. */
#define CONTENT_SHARE 256
#define CONTENT_MIN (8 * KB)
#define CONTENT_MAX (62 * KB)
#define CONTENT_QUICK_MAX (31 * KB) /* the quick level's tables cannot index more */

/* Bytes of samples for each byte of content: as wanted, and at the least. */
#define SAMPLES_WANTED 12
#define SAMPLES_NEEDED 4
/* Only this much of a value is sampled, so that there are many. */
#define SAMPLE_MAX CODEC_KEPT_MAX
/* One sample in this many is kept from training, to judge with. */
#define JUDGING_SHARE 8

/* Samples are items used within this many generations, as they show best what is stored now. */
#define FRESH_AGE_MAX 4
#define BUCKETS_PER_STEP 64
#define BUCKETS_PER_PASS (32 * 1024)

/* "Left" is the compressed size divided by the plain size. A kind is compressed only if that is at
 * most LEFT_MAX. No dictionary is trained if a quick estimate is above LEFT_HOPELESS. */
#define LEFT_MAX 0.75
#define LEFT_HOPELESS 0.9
/* A dictionary replaces another only if its output is smaller by this factor. */
#define BETTER_FACTOR 0.95
/* On short values the thorough level is slower, so it must need this much less memory in all. */
#define SHORT_MAX (2 * KB)
#define THOROUGH_FACTOR_IF_SHORT 0.95
/* In a smaller cache, the thorough level's working memory is more than it could save. */
#define THOROUGH_CACHE_MIN (16 * MB)

static struct trial {
    bool running;
    struct kind_id kind;
    uint64_t epoch;
    bool takes_old; /* the second pass, when the first found too few fresh items */
    size_t next_bucket;
    double memory_seen, kind_seen; /* bytes of all the items looked at, and of the kind's, plain */
    struct samples training, judging;
    bool estimated;
} trial;

/* A dictionary, and the fraction of the judging samples that it leaves. */
struct verdict {
    int dictionary;
    double left;
};

static size_t content_size(void) {
    return CLAMP((size_t)settings.maxbytes / CONTENT_SHARE, CONTENT_MIN, CONTENT_MAX);
}

static bool has_samples(size_t per_byte_of_content) {
    return trial.training.bytes.len >= content_size() * per_byte_of_content;
}

static void forget_trial(void) {
    samples_free(&trial.training);
    samples_free(&trial.judging);
    trial = (struct trial){0};
}

/* Sampling */

/* Under the item's lock. */
static bool is_sample(struct cache_ctx *ctx, const struct stripe *stripe, const struct item *item,
                      const struct kind *kind) {
    trial.memory_seen += (double)item_size(item);
    size_t length = item_plain_length(item);
    if (!length_is_compressible(length) || item_fate(ctx, stripe, item) != LOOKUP_FOUND ||
        demand_find(kind_of_item(item)) != kind)
        return false;
    trial.kind_seen += (double)length;
    return true;
}

static void sample_slot(struct cache_ctx *ctx, struct slot slot, const struct kind *kind) {
    struct stripe *stripe = assoc_stripe_of(slot.bucket);
    struct packed_value value = {0};
    stripe_lock(stripe);
    const struct item *item = slot_item(slot);
    if (item && is_sample(ctx, stripe, item, kind))
        value = compress_copy_out(ctx, item, &ctx->compress.plain);
    stripe_unlock(stripe);
    if (compress_expand_copy(ctx, &value) != CODEC_OK)
        return;
    bool judges = samples_count(&trial.judging) * JUDGING_SHARE < samples_count(&trial.training);
    samples_add(judges ? &trial.judging : &trial.training,
                (struct str){value.bytes.at, MIN(value.bytes.len, SAMPLE_MAX)});
}

UNLOCKED_HINT static slot_set slots_of_this_pass(const struct bucket *bucket) {
    slot_set slots = 0;
    FOR_EACH_SLOT (index, bucket_items(bucket)) {
        unsigned age = history_age(bucket->history[index], load_relaxed(&policy.generation));
        slots |= (slot_set)((age > FRESH_AGE_MAX) == trial.takes_old) << index;
    }
    return slots;
}

/* The table is in random order, so its first buckets are a fair sample. Returns whether the
 * sampling should go on. */
static bool sample_some(struct cache_ctx *ctx, const struct kind *kind) {
    size_t end = MIN(assoc_bucket_count(), BUCKETS_PER_PASS);
    for (size_t i = 0; i < BUCKETS_PER_STEP && trial.next_bucket < end; i++) {
        struct bucket *bucket = &table.buckets[trial.next_bucket++];
        FOR_EACH_SLOT (index, slots_of_this_pass(bucket))
            sample_slot(ctx, (struct slot){bucket, index}, kind);
        if (has_samples(SAMPLES_WANTED))
            return false;
        if (!trial.estimated && has_samples(1)) {
            trial.estimated = true;
            if (train_estimate(&ctx->compress.codec, &trial.training) > LEFT_HOPELESS) {
                samples_free(&trial.training);
                return false;
            }
        }
    }
    if (trial.next_bucket < end)
        return true;
    if (trial.takes_old || has_samples(SAMPLES_NEEDED))
        return false;
    trial.takes_old = true;
    trial.next_bucket = 0;
    return true;
}

/* Judging */

/* Kinds whose values look alike share a dictionary. A kind prefers the one that it has. */
static struct verdict judge_existing(struct cache_ctx *ctx, const struct kind *kind) {
    struct verdict best = {NO_DICTIONARY, 1};
    double best_score = LEFT_MAX;
    for (int number = 0; number < DICTIONARIES_MAX; number++) {
        if (!dictionary_serves((unsigned)number, kind->id.access_class))
            continue;
        double left = train_judge(&ctx->compress.codec, dictionary_codebook((unsigned)number),
                                  &trial.judging);
        double score = number == kind->dictionary ? left * BETTER_FACTOR : left;
        if (score < best_score) {
            best = (struct verdict){number, left};
            best_score = score;
        }
    }
    return best;
}

/* A dictionary that has been trained but not added. It leaves 1 if training failed. */
struct candidate {
    struct codebook book;
    double left;
};

static struct candidate train_candidate(struct cache_ctx *ctx, enum codec_level level) {
    struct candidate candidate = {.left = 1};
    size_t size = MIN(content_size(), trial.training.bytes.len / SAMPLES_NEEDED);
    if (level == LEVEL_QUICK)
        size = MIN(size, CONTENT_QUICK_MAX);
    if (train_codebook(&candidate.book, &trial.training, size, level))
        candidate.left = train_judge(&ctx->compress.codec, &candidate.book, &trial.judging);
    return candidate;
}

/* The memory that the kind's values would take with it, and that it takes itself. */
static double memory_with(const struct codebook *book, double left) {
    double kind_in_cache = trial.kind_seen / trial.memory_seen * (double)settings.maxbytes;
    return left * kind_in_cache + (double)codebook_memory(book);
}

static struct candidate best_candidate(struct cache_ctx *ctx) {
    struct candidate quick = train_candidate(ctx, LEVEL_QUICK);
    if ((size_t)settings.maxbytes < THOROUGH_CACHE_MIN)
        return quick;
    struct candidate thorough = train_candidate(ctx, LEVEL_THOROUGH);
    bool is_short = trial.training.bytes.len / samples_count(&trial.training) < SHORT_MAX;
    bool worth_it =
        memory_with(&thorough.book, thorough.left) <
        memory_with(&quick.book, quick.left) * (is_short ? THOROUGH_FACTOR_IF_SHORT : 1);
    codebook_free(worth_it ? &quick.book : &thorough.book);
    return worth_it ? thorough : quick;
}

/* Returns the better of a new dictionary and `existing`. */
static struct verdict judge_new(struct cache_ctx *ctx, struct verdict existing) {
    struct candidate best = best_candidate(ctx);
    if (best.left > MIN(LEFT_MAX, existing.left * BETTER_FACTOR) ||
        memory_with(&best.book, best.left) > memory_with(&(struct codebook){0}, existing.left)) {
        codebook_free(&best.book);
        return existing;
    }
    int number = dictionary_add(ctx, &best.book, trial.kind.access_class, trial.epoch);
    return number == NO_DICTIONARY ? existing : (struct verdict){number, best.left};
}

static void decide(struct cache_ctx *ctx, struct kind *kind) {
    struct verdict verdict = {kind->dictionary, kind->expected_left};
    if (has_samples(1))
        verdict = judge_existing(ctx, kind);
    if (has_samples(SAMPLES_NEEDED))
        verdict = judge_new(ctx, verdict);
    demand_end_trial(kind, verdict.dictionary, verdict.left);
}

/* Trials */

static bool memory_is_nearly_full(void) {
    return slabs_room() * FREE_SHARE <= (size_t)settings.maxbytes;
}

static void begin_trial_if_due(void) {
    const struct kind *kind = memory_is_nearly_full() ? demand_next_trial() : NULL;
    if (!kind)
        return;
    trial = (struct trial){.running = true, .kind = kind->id, .epoch = dictionary_epoch()};
    /* In one piece: a buffer that grew step by step would leave as much again in the heap. */
    buf_reserve(&trial.training.bytes, content_size() * SAMPLES_WANTED + BUCKET_SLOTS * SAMPLE_MAX);
}

static void continue_trial(struct cache_ctx *ctx) {
    uint64_t began = clock_ns();
    struct kind *kind = demand_find(trial.kind);
    if (!kind || !kind_equals(kind->id, trial.kind) || trial.epoch != dictionary_epoch()) {
        forget_trial();
    } else if (!sample_some(ctx, kind)) {
        decide(ctx, kind);
        forget_trial();
    }
    if (!trial.running) {
        compress_free_state(&ctx->compress);
        heap_trim();
    }
    stat_add(&ctx->stats, train_seconds, clock_ns() - began);
}

bool learn_step(struct cache_ctx *ctx) {
    if (settings.compress)
        demand_read_notes();
    else
        demand_reset();
    if (trial.running)
        continue_trial(ctx);
    dictionaries_tidy(ctx, demand_publish());
    if (!trial.running)
        begin_trial_if_due();
    return trial.running;
}

void learn_destroy(void) {
    forget_trial();
    demand_reset();
    dictionaries_destroy();
}
