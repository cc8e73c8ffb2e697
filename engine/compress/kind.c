#include "engine/compress/kind.h"

#include "base/grants.h"
#include "base/settings.h"

/* One note is taken for each 1/NOTES_PER_MEMORY of the memory that passes as traffic, within these
 * bounds. */
#define NOTES_PER_MEMORY 2048
#define NOTE_INTERVAL_MIN (4 * KB)
#define NOTE_INTERVAL_MAX (64 * KB)

/* A shorter run of letters, with no punctuation after it, is probably part of an id. */
#define PREFIX_LETTERS_MIN 3

/* COMPRESS_MIN random bytes have about 44 different values, and hardly ever fewer than this. */
#define NOISE_DISTINCT_MIN 37

/* A text that opens with a bracket or a quote, after any white space, has that character for its
 * format. */
enum { FORMAT_TEXT, FORMAT_BINARY, FORMAT_NOISE };

/* Telling kinds apart */

static unsigned count_distinct(const char *bytes) {
    uint64_t seen[(UINT8_MAX + 1) / 64] = {0};
    for (size_t i = 0; i < COMPRESS_MIN; i++)
        seen[(uint8_t)bytes[i] / 64] |= (uint64_t)1 << (uint8_t)bytes[i] % 64;
    unsigned count = 0;
    for (size_t i = 0; i < COUNT_OF(seen); i++)
        count += (unsigned)__builtin_popcountll(seen[i]);
    return count;
}

uint8_t format_of(const char *value) {
    uint8_t controls = 0;
    for (size_t i = 0; i < COMPRESS_MIN; i++) {
        uint8_t byte = (uint8_t)value[i];
        controls |= (byte < '\t') | ((byte > '\r') & (byte < ' '));
    }
    if (controls)
        return count_distinct(value) >= NOISE_DISTINCT_MIN ? FORMAT_NOISE : FORMAT_BINARY;
    size_t indent = 0;
    while (indent < COMPRESS_MIN - 1 && (uint8_t)value[indent] <= ' ')
        indent++;
    char first = value[indent];
    return first == '{' || first == '[' || first == '<' || first == '"' ? first : FORMAT_TEXT;
}

static bool is_letter(char byte) {
    return (uint8_t)(ascii_lower(byte) - 'a') < 26;
}

/* A hash of the first word: "user" in user:42 and in user42, and "views" in :1:views.home. */
static uint32_t prefix_of(struct str key) {
    size_t start = 0;
    while (start < key.len && !is_letter(key.at[start]))
        start++;
    size_t end = start;
    uint32_t hash = 0;
    for (; end < key.len && is_letter(key.at[end]); end++)
        hash = hash * 31 + (uint8_t)key.at[end];
    bool punctuated = end < key.len && (key.at[end] < '0' || key.at[end] > '9');
    return punctuated || end - start >= PREFIX_LETTERS_MIN ? hash : 0;
}

struct kind_id kind_of(struct str key, uint8_t format) {
    return (struct kind_id){grants_class(key), prefix_of(key), format};
}

struct kind_id kind_of_item(const struct item *item) {
    uint32_t packing = item_packing(item);
    if (packing)
        return kind_of(item_key(item), packing_format(packing));
    char start[COMPRESS_MIN];
    item_copy_value(item, sizeof start, start);
    return kind_of(item_key(item), format_of(start));
}

/* The plan. An entry is one word, so that it is read whole: a hash of the kind, and in the low byte
 * the dictionary. */

_Atomic unsigned plan_length;
static _Atomic uint64_t plan[KINDS_MAX];

static uint64_t hash_of(struct kind_id kind) {
    return (kind.access_class + ((uint64_t)kind.prefix << 8 | kind.format)) << 8;
}

static int dictionary_in(uint64_t entry) {
    return (uint8_t)entry + NO_DICTIONARY;
}

int plan_dictionary_for(struct kind_id kind) {
    uint64_t exact = hash_of(kind);
    uint64_t general = hash_of(kind_without_prefix(kind));
    int dictionary = NO_DICTIONARY;
    for (unsigned i = load_relaxed(&plan_length); i-- > 0;) {
        uint64_t entry = load_relaxed(&plan[i]);
        if ((entry ^ exact) <= UINT8_MAX)
            return dictionary_in(entry);
        if ((entry ^ general) <= UINT8_MAX)
            dictionary = dictionary_in(entry);
    }
    return dictionary;
}

/* Writes only what has changed, so that the plan stays in the workers' processor caches. */
void plan_publish(const struct plan_entry *entries, unsigned count) {
    for (unsigned i = 0; i < count; i++) {
        uint64_t entry =
            hash_of(entries[i].kind) | (uint8_t)(entries[i].dictionary - NO_DICTIONARY);
        if (load_relaxed(&plan[i]) != entry)
            store_relaxed(&plan[i], entry);
    }
    if (plan_length != count)
        plan_length = count;
}

/* Notes */

static size_t note_interval(void) {
    return CLAMP((size_t)load_relaxed(&settings.maxbytes) / NOTES_PER_MEMORY, NOTE_INTERVAL_MIN,
                 NOTE_INTERVAL_MAX);
}

bool note_restart(struct cache_ctx *ctx, size_t length) {
    if (!load_relaxed(&settings.compress)) {
        ctx->compress.until_note = 16 * NOTE_INTERVAL_MAX;
        return false;
    }
    ctx->compress.until_note = (int64_t)(context_random(ctx) % (2 * note_interval()));
    return length_is_compressible(length);
}

void note_write(struct cache_ctx *ctx, struct kind_id kind, enum note_type type, size_t length,
                float left) {
    struct compress_state *state = &ctx->compress;
    uint32_t written = load_relaxed(&state->notes_written);
    uint32_t waiting = written - state->notes_read;
    /* Wakes the learner once the ring is half full, and again as it fills, since a wake-up can be
     * lost. */
    if (waiting >= NOTES_MAX / 2 && waiting % (NOTES_MAX / 8) == 0 && contexts.upkeep_waker)
        wake(contexts.upkeep_waker);
    if (waiting == NOTES_MAX)
        return;
    uint32_t weight = (uint32_t)MAX(length, note_interval());
    state->notes[written % NOTES_MAX] = (struct traffic_note){kind, type, weight, left};
    atomic_store_explicit(&state->notes_written, written + 1, memory_order_release);
}

bool note_read(struct cache_ctx *writer, struct traffic_note *note) {
    struct compress_state *state = &writer->compress;
    uint32_t read = load_relaxed(&state->notes_read);
    if (read == state->notes_written)
        return false;
    *note = state->notes[read % NOTES_MAX];
    atomic_store_explicit(&state->notes_read, read + 1, memory_order_release);
    return true;
}
