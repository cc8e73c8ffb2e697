#include "t/unit/records.h"

#include "bench/data.h"

#define RECORDS 8191
#define FIELDS 24
#define WORDS_PER_FIELD 4

/* Each family is one long text. A value starts where one of its records does. */
static struct text {
    struct buf bytes;
    size_t starts[RECORDS];
} texts[FAMILIES];

/* The same seed gives the same word. */
static void put_word(struct buf *out, uint64_t seed) {
    for (uint32_t length = 6 + random_below(&seed, 8); length > 0; length--)
        buf_put(out, (struct str){&(char){(char)('a' + random_below(&seed, 26))}, 1});
}

static void put_record(struct buf *out, enum family family, uint64_t *random) {
    for (uint64_t field = 0; field < FIELDS; field++) {
        uint64_t seed = (uint64_t)family << 32 | field << 8;
        buf_put(out, family == FAMILY_MARKUP ? STR("<") : field == 0 ? STR("{\"") : STR(",\""));
        put_word(out, seed);
        buf_put(out, family == FAMILY_MARKUP ? STR(">") : STR("\":"));
        if (field % 3 == 0)
            buf_put_u64(out, random_below(random, 1000000));
        else
            put_word(out, seed + 1 + random_below(random, WORDS_PER_FIELD));
    }
}

static void put_noise(struct buf *out, uint64_t *random) {
    for (int i = 0; i < 64; i++)
        buf_put(out, (struct str){(const char *)&(uint64_t){next_random(random)}, 8});
}

static void write_text(struct text *text, enum family family) {
    uint64_t random = family;
    for (size_t i = 0; i < RECORDS || text->bytes.len < text->starts[RECORDS - 1] + LARGEST_VALUE;
         i++) {
        if (i < RECORDS)
            text->starts[i] = text->bytes.len;
        if (family == FAMILY_NOISE)
            put_noise(&text->bytes, &random);
        else
            put_record(&text->bytes, family, &random);
    }
    CHECK(!text->bytes.failed);
}

struct str record_in(enum family family, uint32_t id, size_t size) {
    struct text *text = &texts[family];
    CHECK(size <= LARGEST_VALUE);
    if (text->bytes.len == 0)
        write_text(text, family);
    return (struct str){text->bytes.data + text->starts[id % RECORDS], size};
}
