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
#define CONTENT_MAX (126 * KB)

/* Bytes of samples for each byte of content: as wanted, and at the least. */
#define SAMPLES_WANTED 10
#define SAMPLES_NEEDED 4
/* Only this much of a value is sampled, so that there are many. */
#define SAMPLE_MAX CODEC_KEPT_MAX
/* zstd's entropy tables are as good from this much as from all of the samples. */
#define BYTES_FOR_TABLES (96 * KB)
/* One sample is kept for judging per this many for training. */
#define JUDGING_SHARE 4
#define JUDGING_MAX (128 * KB) /* so that judging is one short step */

/* Samples are items used within this many generations, as they show best what is stored now. */
#define FRESH_AGE_MAX 4
#define BUCKETS_PER_STEP 64
#define SAMPLED_PER_STEP (64 * KB)
#define BUCKETS_PER_PASS (32 * 1024)

/* "Left" is the compressed size divided by the plain size. A kind is compressed only if that is at
 * most LEFT_MAX. No dictionary is trained if a quick estimate is above LEFT_HOPELESS. */
#define LEFT_MAX 0.75
#define LEFT_HOPELESS 0.9
/* A dictionary replaces another only if its output is smaller by this factor. */
#define BETTER_FACTOR 0.95
/* A kind gets the thorough level once it has this much memory, so that the larger tables pay for
 * themselves. With short values that level also adds an eighth to the server's CPU time, so they
 * get it only when the memory at stake is large. */
#define SHORT_MAX (2 * KB)
#define THOROUGH_MEMORY_MIN (8.0 * MB)
#define THOROUGH_MEMORY_MIN_IF_SHORT (96.0 * MB)

/* A trial goes through these stages, each in one short step or in many. */
enum stage { IDLE, SAMPLING, JUDGING_EXISTING, SELECTING, BUILDING, JUDGING_NEW, DECIDING };

/* A dictionary, and the fraction of the judging samples that it leaves. */
struct verdict {
    int dictionary;
    double left;
};

static struct trial {
    enum stage stage;
    struct kind_id kind;
    uint64_t epoch;

    bool takes_old; /* the second pass, when the first found too few fresh items */
    size_t next_bucket;
    double memory_seen, kind_seen; /* the memory of all the items looked at, and of the kind's */
    struct samples training, judging;
    bool estimated;

    int next_existing;
    struct verdict existing; /* the best so far */
    double existing_score;

    struct selection selection;
    struct codebook candidate; /* trained, but not added */
    double candidate_left;     /* 1 while there is none */
} trial;

static size_t content_size(void) {
    return CLAMP((size_t)settings.maxbytes / CONTENT_SHARE, CONTENT_MIN, CONTENT_MAX);
}

static bool has_samples(size_t per_byte_of_content) {
    return trial.training.bytes.len >= content_size() * per_byte_of_content;
}

static void forget_trial(void) {
    samples_free(&trial.training);
    samples_free(&trial.judging);
    selection_free(&trial.selection);
    codebook_free(&trial.candidate);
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
    trial.kind_seen += (double)item_size(item);
    return true;
}

static void sample_slot(struct cache_ctx *ctx, struct slot slot, const struct kind *kind) {
    struct stripe *stripe = assoc_stripe_of(slot.bucket);
    struct packed_value value = {0};
    stripe_lock(stripe);
    const struct item *item = slot_item(slot);
    if (item && is_sample(ctx, stripe, item, kind))
        value = compress_copy_out(ctx, item, &ctx->compress.for_request);
    stripe_unlock(stripe);
    if (compress_expand_copy(ctx, &value, NULL) != CODEC_OK)
        return;
    bool judges = samples_count(&trial.judging) * JUDGING_SHARE < samples_count(&trial.training) &&
                  trial.judging.bytes.len < JUDGING_MAX;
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
    size_t step_end = MIN(trial.next_bucket + BUCKETS_PER_STEP, end);
    size_t enough = trial.training.bytes.len + SAMPLED_PER_STEP;
    while (trial.next_bucket < step_end && trial.training.bytes.len < enough) {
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

static enum stage step_sampling(struct cache_ctx *ctx, struct kind *kind) {
    if (sample_some(ctx, kind))
        return SAMPLING;
    if (has_samples(1))
        return JUDGING_EXISTING;
    trial.existing = (struct verdict){kind->dictionary, kind->expected_left};
    return DECIDING;
}

/* Judging */

/* Kinds whose values look alike share a dictionary. A kind prefers the one that it has. */
static enum stage step_judging_existing(struct cache_ctx *ctx, struct kind *kind) {
    while (trial.next_existing < DICTIONARIES_MAX) {
        int number = trial.next_existing++;
        if (!dictionary_serves((unsigned)number, kind->id.access_class))
            continue;
        double left = train_judge(&ctx->compress.codec, dictionary_codebook((unsigned)number),
                                  &trial.judging);
        double score = number == kind->dictionary ? left * BETTER_FACTOR : left;
        if (score < trial.existing_score) {
            trial.existing = (struct verdict){number, left};
            trial.existing_score = score;
        }
        return JUDGING_EXISTING;
    }
    if (!has_samples(SAMPLES_NEEDED))
        return DECIDING;
    selection_begin(&trial.selection, &trial.training,
                    MIN(content_size(), trial.training.bytes.len / SAMPLES_NEEDED));
    return SELECTING;
}

static enum stage step_selecting(struct cache_ctx *ctx, struct kind *kind) {
    (void)ctx, (void)kind;
    if (selection_step(&trial.selection, &trial.training))
        return SELECTING;
    samples_cut(&trial.training, BYTES_FOR_TABLES);
    return BUILDING;
}

/* How much of the cache the kind takes, by the samples. */
static double kind_memory(void) {
    return trial.kind_seen / trial.memory_seen * (double)settings.maxbytes;
}

static enum codec_level choose_level(void) {
    bool is_short = trial.training.bytes.len / samples_count(&trial.training) < SHORT_MAX;
    double needed = is_short ? THOROUGH_MEMORY_MIN_IF_SHORT : THOROUGH_MEMORY_MIN;
    return kind_memory() >= needed ? LEVEL_THOROUGH : LEVEL_QUICK;
}

/* zstd takes about a megabyte for this, so the thread's codec is freed first. */
static enum stage step_building(struct cache_ctx *ctx, struct kind *kind) {
    (void)kind;
    struct str content = trial.selection.content;
    codec_free(&ctx->compress.codec);
    bool built = content.len > 0 &&
                 codebook_build(&trial.candidate, content, &trial.training, choose_level());
    return built ? JUDGING_NEW : DECIDING;
}

static enum stage step_judging_new(struct cache_ctx *ctx, struct kind *kind) {
    (void)kind;
    trial.candidate_left = train_judge(&ctx->compress.codec, &trial.candidate, &trial.judging);
    return DECIDING;
}

/* It must also save more memory than its codebook takes. */
static bool candidate_beats_existing(void) {
    return trial.candidate_left <= MIN(LEFT_MAX, trial.existing.left * BETTER_FACTOR) &&
           (1 - trial.candidate_left / trial.existing.left) * kind_memory() >
               (double)codebook_memory(&trial.candidate);
}

static enum stage step_deciding(struct cache_ctx *ctx, struct kind *kind) {
    int existing = trial.existing.dictionary;
    if (existing != NO_DICTIONARY && !dictionary_serves((unsigned)existing, kind->id.access_class))
        trial.existing = (struct verdict){NO_DICTIONARY, 1}; /* It was retired during the trial. */
    struct verdict verdict = trial.existing;
    if (candidate_beats_existing()) {
        int number = dictionary_add(ctx, &trial.candidate, trial.kind.access_class, trial.epoch);
        trial.candidate = (struct codebook){0};
        if (number != NO_DICTIONARY)
            verdict = (struct verdict){number, trial.candidate_left};
    }
    demand_end_trial(kind, verdict.dictionary, verdict.left);
    return IDLE;
}

/* Trials */

static bool memory_is_nearly_full(void) {
    return pool_room() * FREE_SHARE <= (size_t)settings.maxbytes;
}

static void begin_trial_if_due(void) {
    const struct kind *kind = memory_is_nearly_full() ? demand_next_trial() : NULL;
    if (!kind)
        return;
    trial = (struct trial){.stage = SAMPLING,
                           .kind = kind->id,
                           .epoch = dictionary_epoch(),
                           .existing = {NO_DICTIONARY, 1},
                           .existing_score = LEFT_MAX,
                           .candidate_left = 1};
    /* In one piece: a buffer that grew step by step would leave as much again in the heap. */
    buf_reserve(&trial.training.bytes, content_size() * SAMPLES_WANTED + BUCKET_SLOTS * SAMPLE_MAX);
}

static void continue_trial(struct cache_ctx *ctx) {
    static enum stage (*const steps[])(struct cache_ctx *, struct kind *) = {
        [SAMPLING] = step_sampling,       [JUDGING_EXISTING] = step_judging_existing,
        [SELECTING] = step_selecting,     [BUILDING] = step_building,
        [JUDGING_NEW] = step_judging_new, [DECIDING] = step_deciding,
    };
    uint64_t began = clock_ns();
    struct kind *kind = demand_find(trial.kind);
    bool still_wanted =
        kind && kind_equals(kind->id, trial.kind) && trial.epoch == dictionary_epoch();
    trial.stage = still_wanted ? steps[trial.stage](ctx, kind) : IDLE;
    if (trial.stage == IDLE) {
        forget_trial();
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
    if (trial.stage != IDLE)
        continue_trial(ctx);
    dictionaries_tidy(ctx, demand_publish());
    if (trial.stage == IDLE)
        begin_trial_if_due();
    return trial.stage != IDLE;
}

void learn_destroy(void) {
    forget_trial();
    demand_reset();
    dictionaries_destroy();
}
