/* match.h: finds a byte among sixteen, or a word among eight, with vector compares. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/util.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define MATCH_BYTES 16

/* Whether `a` and `b` agree in their first sixteen bytes, and in the sixteen at `offset`. */
ALWAYS_INLINE bool match_twice(const char *a, const char *b, size_t offset) {
#if defined(__SSE2__)
    __m128i first =
        _mm_cmpeq_epi8(_mm_loadu_si128((const void *)a), _mm_loadu_si128((const void *)b));
    __m128i second = _mm_cmpeq_epi8(_mm_loadu_si128((const void *)(a + offset)),
                                    _mm_loadu_si128((const void *)(b + offset)));
    return _mm_movemask_epi8(_mm_and_si128(first, second)) == UINT16_MAX;
#else
    return __builtin_memcmp(a, b, MATCH_BYTES) == 0 &&
           __builtin_memcmp(a + offset, b + offset, MATCH_BYTES) == 0;
#endif
}

/* Returns a bit for each of the bytes that is `wanted`; the lowest is for the first. */
ALWAYS_INLINE unsigned match_bytes(const void *bytes, uint8_t wanted) {
#if defined(__SSE2__)
    __m128i equal = _mm_cmpeq_epi8(_mm_loadu_si128(bytes), _mm_set1_epi8((char)wanted));
    return (unsigned)_mm_movemask_epi8(equal);
#elif defined(__aarch64__)
    const uint8x16_t bits = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    uint8x16_t found = vandq_u8(vceqq_u8(vld1q_u8(bytes), vdupq_n_u8(wanted)), bits);
    return vaddv_u8(vget_low_u8(found)) | (unsigned)vaddv_u8(vget_high_u8(found)) << 8;
#else
    unsigned found = 0;
    for (unsigned i = 0; i < MATCH_BYTES; i++)
        found |= (unsigned)(((const uint8_t *)bytes)[i] == wanted) << i;
    return found;
#endif
}

/* The same for eight words. */
ALWAYS_INLINE unsigned match_words(const uint32_t words[8], uint32_t wanted) {
#if defined(__SSE2__)
    __m128i all = _mm_set1_epi32((int)wanted);
    __m128i low = _mm_cmpeq_epi32(_mm_loadu_si128((const __m128i *)words), all);
    __m128i high = _mm_cmpeq_epi32(_mm_loadu_si128((const __m128i *)words + 1), all);
    return (unsigned)_mm_movemask_epi8(
        _mm_packs_epi16(_mm_packs_epi32(low, high), _mm_setzero_si128()));
#else
    unsigned found = 0;
    for (unsigned i = 0; i < 8; i++)
        found |= (unsigned)(words[i] == wanted) << i;
    return found;
#endif
}
