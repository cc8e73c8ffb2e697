#include "base/quantity.h"

#include <ctype.h>
#include <inttypes.h>

/* Each unit is 1024 times the one before it. */
static const char units[] = "b=byte=bytes|"
                            "k=kb=ki=kib=kilobyte=kilobytes|"
                            "m=mb=mi=mib=meg=megs=megabyte=megabytes|"
                            "g=gb=gi=gib=gig=gigs=gigabyte=gigabytes|"
                            "t=tb=ti=tib=terabyte=terabytes|"
                            "p=pb=pi=pib";

int quantity_find_word(const char *words, struct str text) {
    struct str choices = str_of(words);
    for (int index = 0; choices.len > 0; index++) {
        for (struct str synonyms = str_cut(&choices, '|'); synonyms.len > 0;) {
            if (str_eq_nocase(str_cut(&synonyms, '='), text))
                return index;
        }
    }
    return -1;
}

static bool cut_byte(struct str *rest, char byte) {
    bool found = rest->len > 0 && rest->at[0] == byte;
    *rest = str_skip(*rest, found);
    return found;
}

static size_t count_digits(struct str text, unsigned base) {
    size_t count = 0;
    while (count < text.len && (unsigned char)text.at[count] - (unsigned)'0' < base)
        count++;
    return count;
}

/* Adds the next digits to the end of `*number`, and returns how many there were. */
static size_t cut_digits(struct str *rest, unsigned base, double *number) {
    size_t count = count_digits(*rest, base);
    for (size_t i = 0; i < count; i++)
        *number = *number * base + (rest->at[i] - '0');
    *rest = str_skip(*rest, count);
    return count;
}

/* Whether `rest` is more of the number before it: a group of thousands, an exponent, or the digits
 * of another base. A longer run of digits is a second number, as in `-p 11211,11212`. */
static bool continues_number(struct str rest) {
    if (rest.len == 0 || !strchr(".,_' eox", ascii_lower(rest.at[0])))
        return count_digits(rest, 10) > 0;
    size_t digits = count_digits(str_skip(rest, 1), 10);
    return digits >= 1 && digits <= 3;
}

bool quantity_cut_number(struct str *rest, unsigned base, double *number) {
    double divisor = cut_byte(rest, '-') ? -1 : 1;
    if (divisor > 0)
        cut_byte(rest, '+');
    *number = 0;
    size_t digits = cut_digits(rest, base, number);
    if (cut_byte(rest, '.')) {
        size_t decimals = cut_digits(rest, base, number);
        digits += decimals;
        while (decimals-- > 0)
            divisor *= base;
    }
    *number /= divisor;
    return digits > 0 && !continues_number(*rest);
}

bool quantity_cut_unit(struct str *rest, int64_t *unit) {
    struct str after = str_trim(*rest);
    struct str word = {after.at, 0};
    while (word.len < after.len && isalpha((unsigned char)after.at[word.len]))
        word.len++;
    int index = quantity_find_word(units, word);
    if (index < 0)
        return word.len == 0 || after.at != rest->at;
    *unit = (int64_t)1 << 10 * index;
    *rest = str_skip(after, word.len);
    return true;
}

void quantity_put_size(struct buf *out, int64_t bytes) {
    static const char *const suffixes[] = {"b", "k", "m", "g"};
    size_t index = 0;
    for (; bytes != 0 && bytes % (int64_t)KB == 0 && index + 1 < COUNT_OF(suffixes); index++)
        bytes /= (int64_t)KB;
    buf_printf(out, "%" PRId64 "%s", bytes, bytes == 0 ? "" : suffixes[index]);
}
