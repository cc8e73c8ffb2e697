#include "base/options.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/quantity.h"
#include "base/system_memory.h"

#ifdef HAVE_OPENSSL
#define WITH_TLS true
#else
#define WITH_TLS false
#endif
#ifdef HAVE_SASL
#define WITH_SASL true
#else
#define WITH_SASL false
#endif
#ifdef HAVE_ZSTD
#define WITH_ZSTD true
#else
#define WITH_ZSTD false
#endif
#ifdef HAVE_AIO
#define WITH_AIO true
#else
#define WITH_AIO false
#endif
#ifdef HAVE_SECCOMP
#define WITH_SECCOMP true
#else
#define WITH_SECCOMP false
#endif

struct settings settings;

const struct option_info options[] = {
#define SETTING(id, type, ...)                                                                     \
    {.name = #id, .field = &settings.id, .kind = OPTION_##type, .help = __VA_ARGS__},
#define OTHER(type, ...) {.kind = OPTION_##type, .help = __VA_ARGS__},
#include "base/settings.def"
};

const size_t option_count = COUNT_OF(options);

/* Rows and fields */

const struct option_info *option_of(const void *field) {
    const struct option_info *option = options;
    while (option->field != field)
        CHECK(++option < options + option_count);
    return option;
}

static bool holds_text(const struct option_info *option) {
    return option->kind == OPTION_TEXT || option->kind == OPTION_LIST ||
           option->kind == OPTION_REPEATED;
}

static void *field_in(const struct option_info *option, const struct settings *values) {
    return (char *)values + ((char *)option->field - (char *)&settings);
}

setting_number *option_number(const struct option_info *option, struct settings *values) {
    return field_in(option, values);
}

static int64_t number_in(const struct option_info *option, const struct settings *values) {
    return *(setting_number *)field_in(option, values);
}

static const char *text_in(const struct option_info *option, const struct settings *values) {
    return *(setting_text *)field_in(option, values);
}

/* Takes `text`, and returns the one that it replaced. */
static char *swap_text(const struct option_info *option, struct settings *values, char *text) {
    return atomic_exchange((setting_text *)field_in(option, values), text);
}

static const char *words_of(const struct option_info *option) {
    return option->words ? option->words : "no|yes";
}

/* To text */

static void put_value(const struct option_info *option, int64_t value, struct buf *out) {
    if (option->kind == OPTION_BOOL || option->kind == OPTION_CHOICE) {
        struct str words = str_of(words_of(option));
        struct str synonyms = str_cut(&words, '|');
        while (value-- > 0)
            synonyms = str_cut(&words, '|');
        buf_put(out, str_cut(&synonyms, '='));
    } else if (option->kind == OPTION_CHAR) {
        buf_printf(out, "%c", (char)value);
    } else if (option->kind == OPTION_FRACTION) {
        buf_printf(out, "%.2f", (double)value / 100);
    } else {
        buf_printf(out, option->kind == OPTION_OCTAL ? "%" PRIo64 : "%" PRId64, value);
    }
}

void option_show(const struct option_info *option, struct buf *out) {
    if (holds_text(option)) {
        const char *text = text_in(option, &settings);
        buf_put(out, str_of(text ? text : "NULL"));
    } else {
        put_value(option, number_in(option, &settings), out);
    }
}

static void describe_valid(const struct option_info *option, struct buf *why) {
    switch (option->kind) {
    case OPTION_BOOL:
    case OPTION_CHOICE:
        buf_put(why, STR("expected one of"));
        for (struct str words = str_of(words_of(option)); words.len > 0;) {
            for (struct str synonyms = str_cut(&words, '|'); synonyms.len > 0;) {
                buf_put(why, STR(" "));
                buf_put(why, str_cut(&synonyms, '='));
            }
        }
        break;
    case OPTION_CHAR:
        buf_put(why, STR("expected one character"));
        break;
    case OPTION_SIZE:
        buf_put(why, STR("expected a size from "));
        quantity_put_size(why, option->min);
        buf_put(why, STR(" to "));
        quantity_put_size(why, option->max);
        buf_put(why, str_of(option->percent ? ", or a share up to 100%" : ""));
        break;
    case OPTION_FRACTION:
        buf_put(why, STR("expected a fraction, such as 0.8"));
        break;
    case OPTION_OCTAL:
        buf_printf(why, "expected an octal number up to %" PRIo64, option->max);
        break;
    default:
        buf_printf(why, "expected a number from %" PRId64 " to %" PRId64, option->min, option->max);
    }
}

/* From text */

/* What was made of a value. */
struct reading {
    int64_t value;
    bool loose; /* the text was not taken to the letter, so the user should be told */
};

/* A fraction is dropped. The comparison also refuses what is not a number. */
static bool to_integer(double number, int64_t *value) {
    bool fits = fabs(number) < (double)INT64_MAX;
    *value = fits ? (int64_t)number : 0;
    return fits;
}

bool option_parse_size(struct str text, int64_t unit, int64_t *bytes) {
    double number;
    return quantity_cut_number(&text, 10, &number) && quantity_cut_unit(&text, &unit) &&
           text.len == 0 && number >= 0 && to_integer(number * (double)unit, bytes);
}

/* `rest` is what follows the number. */
static bool read_size(const struct option_info *option, double number, struct str rest,
                      struct reading *reading) {
    if (str_starts_with(str_trim(rest), STR("%"))) {
        reading->loose = rest.len > 1;
        double megabytes = trunc((double)system_memory() / MB * number / 100);
        return option->percent && number <= 100 && to_integer(megabytes * MB, &reading->value);
    }
    int64_t unit = 0;
    size_t suffix_length = rest.len;
    if (!quantity_cut_unit(&rest, &unit))
        return false;
    if (unit == 0) /* the original drops the fraction of a bare number */
        return to_integer(trunc(number) * (double)option->unit, &reading->value);
    reading->loose = suffix_length > 1 || number != trunc(number);
    return to_integer(number * (double)unit, &reading->value);
}

static bool read_quantity(const struct option_info *option, struct str text,
                          struct reading *reading) {
    double number;
    if (!quantity_cut_number(&text, option->kind == OPTION_OCTAL ? 8 : 10, &number))
        return false;
    if (option->kind == OPTION_FRACTION)
        number = round(number * 100);
    reading->loose = text.len > 0 || number != trunc(number);
    if (option->kind == OPTION_SIZE)
        return read_size(option, number, text, reading);
    /* To ignore the k of `-c 4k` would leave room for four clients. */
    return to_integer(str_is(text, "k") ? number * KB : number, &reading->value);
}

static int64_t initial_value(const struct option_info *option);

static bool read_in_range(const struct option_info *option, struct str text,
                          struct reading *reading) {
    bool is_number = read_quantity(option, text, reading);
    bool means_none = is_number
                          ? reading->value < option->min
                          : text.len == 0 || quantity_find_word("off=no=none=false", text) == 0;
    if (option->optional && means_none)
        *reading = (struct reading){initial_value(option), .loose = true};
    else if (!is_number)
        return false;
    if (option->capped && reading->value > option->max)
        *reading = (struct reading){option->max, .loose = true};
    return reading->value >= option->min && reading->value <= option->max;
}

static bool read_number(const struct option_info *option, struct str text,
                        struct reading *reading) {
    switch (option->kind) {
    case OPTION_BOOL:
    case OPTION_CHOICE:
        reading->value = quantity_find_word(words_of(option), text);
        return reading->value >= 0;
    case OPTION_CHAR:
        reading->value = text.len > 0 ? (unsigned char)text.at[0] : 0;
        reading->loose = text.len > 1;
        return isgraph((int)reading->value);
    default:
        return read_in_range(option, text, reading);
    }
}

static int64_t initial_value(const struct option_info *option) {
    struct reading reading = {0};
    CHECK(!option->initial || read_number(option, str_of(option->initial), &reading));
    return reading.value;
}

static bool set_number(const struct option_info *option, struct settings *values, struct str text,
                       struct buf *remark) {
    struct reading reading = {0};
    if (!read_number(option, text, &reading)) {
        describe_valid(option, remark);
        return false;
    }
    *option_number(option, values) = reading.value;
    if (reading.loose) {
        buf_put(remark, STR("read as "));
        if (option->kind == OPTION_SIZE)
            quantity_put_size(remark, reading.value);
        else
            put_value(option, reading.value, remark);
    }
    return true;
}

static bool set_text(const struct option_info *option, struct settings *values, struct str text,
                     struct buf *remark) {
    if (text.len == 0) {
        buf_put(remark, str_of(option->optional ? "ignored, as it is empty" : "expected a value"));
        return option->optional;
    }
    const char *earlier = text_in(option, values);
    struct buf joined = {0};
    if (option->kind != OPTION_TEXT && earlier)
        buf_printf(&joined, option->kind == OPTION_LIST ? "%s," : "%s\n", earlier);
    buf_printf(&joined, "%.*s", (int)text.len, text.at);
    if (joined.failed) {
        buf_put(remark, STR("out of memory"));
        buf_free(&joined);
        return false;
    }
    free(swap_text(option, values, joined.data));
    return true;
}

bool option_set(const struct option_info *option, struct settings *values, struct str text,
                struct buf *remark) {
    text = str_trim(text); /* some launchers pass "-m 128" as one argument */
    return holds_text(option) ? set_text(option, values, text, remark)
                              : set_number(option, values, text, remark);
}

/* Resetting, comparing and copying */

void option_reset(const struct option_info *option, struct settings *values) {
    if (holds_text(option))
        free(swap_text(option, values, NULL));
    else if (option->field)
        *option_number(option, values) = initial_value(option);
}

void settings_reset(struct settings *values) {
    FOR_EACH_OPTION (option)
        option_reset(option, values);
}

void options_reset(void) {
    settings_reset(&settings);
}

bool option_differs(const struct option_info *option, const struct settings *a,
                    const struct settings *b) {
    if (!holds_text(option))
        return option->field && number_in(option, a) != number_in(option, b);
    const char *first = text_in(option, a);
    const char *second = text_in(option, b);
    return first && second ? strcmp(first, second) != 0 : first != second;
}

char *option_copy(const struct option_info *option, struct settings *to,
                  const struct settings *from) {
    if (holds_text(option)) {
        const char *text = text_in(option, from);
        char *copy = text ? strdup(text) : NULL;
        CHECK(copy || !text); /* going on without the text could turn a safeguard off */
        return swap_text(option, to, copy);
    }
    if (option->field)
        *option_number(option, to) = number_in(option, from);
    return NULL;
}

void settings_copy(struct settings *to, const struct settings *from) {
    FOR_EACH_OPTION (option)
        free(option_copy(option, to, from));
}
