#include "base/options.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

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

struct settings settings;

const struct option_info options[] = {
#define SETTING(id, type, ...)                                                                     \
    {.name = #id, .field = &settings.id, .kind = OPTION_##type, .help = __VA_ARGS__},
#define OTHER(type, ...) {.kind = OPTION_##type, .help = __VA_ARGS__},
#include "base/settings.def"
};

const size_t option_count = COUNT_OF(options);

static bool holds_text(const struct option_info *option) {
    return option->kind == OPTION_TEXT || option->kind == OPTION_LIST;
}

static struct str words_of(const struct option_info *option) {
    return str_of(option->words ? option->words : "no|yes");
}

static bool parse_word(const struct option_info *option, struct str text, int64_t *value) {
    struct str words = words_of(option);
    for (*value = 0; words.len > 0; ++*value) {
        for (struct str synonyms = str_cut(&words, '|'); synonyms.len > 0;) {
            if (str_eq_nocase(str_cut(&synonyms, '='), text))
                return true;
        }
    }
    return false;
}

static bool parse_size(struct str text, int64_t unit, int64_t *value) {
    static const char suffixes[] = {'k', 'm', 'g'};
    const char *suffix = memchr(suffixes, ascii_lower(text.at[text.len - 1]), sizeof suffixes);
    if (suffix) {
        unit = (int64_t)KB << 10 * (suffix - suffixes);
        text.len--;
    }
    return str_to_i64(text, value) && !__builtin_mul_overflow(*value, unit, value);
}

static bool parse_octal(struct str text, int64_t *value) {
    *value = 0;
    for (size_t i = 0; i < text.len; i++) {
        if (text.at[i] < '0' || text.at[i] > '7' || *value > INT32_MAX)
            return false;
        *value = *value * 8 + (text.at[i] - '0');
    }
    return true;
}

static bool parse_number(const struct option_info *option, struct str text, int64_t *value) {
    bool parsed;
    if (text.len == 0)
        return false;
    switch (option->kind) {
    case OPTION_BOOL:
    case OPTION_CHOICE:
        return parse_word(option, text, value);
    case OPTION_CHAR:
        *value = (unsigned char)text.at[0];
        return text.len == 1 && isgraph((int)*value);
    case OPTION_SIZE:
        parsed = parse_size(text, option->unit, value);
        break;
    case OPTION_OCTAL:
        parsed = parse_octal(text, value);
        break;
    default:
        parsed = str_to_i64(text, value);
    }
    return parsed && *value >= option->min && *value <= option->max;
}

static void put_size(struct buf *out, int64_t size) {
    int suffix = 0;
    for (size /= (int64_t)KB; size % (int64_t)KB == 0 && suffix < 2; size /= (int64_t)KB)
        suffix++;
    buf_printf(out, "%" PRId64 "%c", size, "kmg"[suffix]);
}

static void describe_valid(const struct option_info *option, struct buf *why) {
    switch (option->kind) {
    case OPTION_BOOL:
    case OPTION_CHOICE:
        buf_put(why, STR("expected one of"));
        for (struct str words = words_of(option); words.len > 0;) {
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
        put_size(why, option->min);
        buf_put(why, STR(" to "));
        put_size(why, option->max);
        buf_put(why, STR(", with no suffix but k, m or g"));
        break;
    case OPTION_OCTAL:
        buf_printf(why, "expected an octal number up to %" PRIo64, option->max);
        break;
    default:
        buf_printf(why, "expected a number from %" PRId64 " to %" PRId64, option->min, option->max);
    }
}

static bool set_text(const struct option_info *option, struct str text, struct buf *why) {
    char **field = option->field;
    struct buf joined = {0};
    if (option->kind == OPTION_LIST && *field)
        buf_printf(&joined, "%s,", *field);
    buf_printf(&joined, "%.*s", (int)text.len, text.at);
    if (text.len == 0 || joined.failed) {
        buf_put(why, joined.failed ? STR("out of memory") : STR("expected a value"));
        buf_free(&joined);
        return false;
    }
    free(*field);
    *field = joined.data;
    return true;
}

bool option_set(const struct option_info *option, struct str text, struct buf *why) {
    text = str_trim(text); /* some launchers pass "-m 128" as one argument */
    if (holds_text(option))
        return set_text(option, text, why);
    int64_t value;
    if (!parse_number(option, text, &value)) {
        describe_valid(option, why);
        return false;
    }
    *(setting_number *)option->field = value;
    return true;
}

void option_reset(const struct option_info *option) {
    int64_t value = 0;
    if (holds_text(option)) {
        free(*(char **)option->field);
        *(char **)option->field = NULL;
    } else if (option->field) {
        CHECK(!option->initial || parse_number(option, str_of(option->initial), &value));
        *(setting_number *)option->field = value;
    }
}

void options_reset(void) {
    FOR_EACH_OPTION (option)
        option_reset(option);
}

const struct option_info *option_of(const void *field) {
    const struct option_info *option = options;
    while (option->field != field)
        CHECK(++option < options + option_count);
    return option;
}

void option_show(const struct option_info *option, struct buf *out) {
    if (holds_text(option)) {
        const char *text = *(char **)option->field;
        buf_put(out, str_of(text ? text : "NULL"));
        return;
    }
    int64_t value = *(setting_number *)option->field;
    if (option->kind == OPTION_BOOL || option->kind == OPTION_CHOICE) {
        struct str words = words_of(option);
        struct str synonyms = str_cut(&words, '|');
        while (value-- > 0)
            synonyms = str_cut(&words, '|');
        buf_put(out, str_cut(&synonyms, '='));
    } else if (option->kind == OPTION_CHAR) {
        buf_printf(out, "%c", (char)value);
    } else {
        buf_printf(out, option->kind == OPTION_OCTAL ? "%" PRIo64 : "%" PRId64, value);
    }
}
