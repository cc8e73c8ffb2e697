#include "bench/records.h"

#include <err.h>

#include "bench/data.h"

#define NOISE_BYTES (64 * MB)

static struct buf file;
static struct buf records; /* a struct str for each */

static uint32_t scattered(uint32_t id, size_t bound) {
    return random_below(&(uint64_t){id}, (uint32_t)bound);
}

size_t records_load(const char *path) {
    if (!buf_read_file(&file, path, GB))
        err(1, "cannot read %s", path);
    size_t longest = 0;
    struct str rest = buf_str(&file);
    while (rest.len >= sizeof(uint32_t)) {
        uint32_t length;
        memcpy(&length, rest.at, sizeof length);
        struct str record = {rest.at + sizeof length, le32toh(length)};
        if (record.len > MIN(rest.len - sizeof length, LARGEST_VALUE))
            break;
        buf_put(&records, (struct str){(const char *)&record, sizeof record});
        longest = MAX(longest, record.len);
        rest = str_skip(rest, sizeof length + record.len);
    }
    if (rest.len > 0 || records.len == 0 || records.failed)
        errx(1, "%s is not a file of values from bench/records.py", path);
    return longest;
}

struct str record_of(uint32_t id) {
    return ((const struct str *)records.data)[scattered(id, records.len / sizeof(struct str))];
}

struct str noise_of(uint32_t id, size_t size) {
    static uint64_t noise[(NOISE_BYTES + LARGEST_VALUE) / sizeof(uint64_t)];
    static uint64_t state;
    if (state == 0) {
        for (size_t i = 0; i < COUNT_OF(noise); i++)
            noise[i] = next_random(&state);
    }
    CHECK(size <= LARGEST_VALUE);
    return (struct str){(const char *)noise + scattered(id, NOISE_BYTES), size};
}
