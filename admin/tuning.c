#include "admin/tuning.h"

#include "admin/dump.h"
#include "admin/form.h"
#include "base/options.h"
#include "command.h"

static bool is_integer_in(struct str text, int64_t low, int64_t high) {
    int64_t number;
    return str_to_i64(text, &number) && number >= low && number <= high;
}

static bool is_decimal(struct str text) {
    uint64_t digits;
    struct str whole = str_cut(&text, '.');
    return whole.len + text.len > 0 && (whole.len == 0 || str_to_u64(whole, &digits)) &&
           (text.len == 0 || str_to_u64(text, &digits));
}

static const char *check_integer(struct str text, int64_t low, int64_t high, const char *outside) {
    if (!is_integer_in(text, INT64_MIN, INT64_MAX))
        return BAD_FORMAT;
    return is_integer_in(text, low, high) ? "OK" : outside;
}

static const char *check_slabs(const struct request *request) {
    const struct str *args = request->args;
    if (is_form(request, "reassign", 2)) {
        const char *bad_class = "BADCLASS invalid src or dst class id";
        const char *source = check_integer(args[1], -1, CLASS_IDS - 1, bad_class);
        if (strcmp(source, "OK") != 0)
            return source;
        return str_eq(args[1], args[2]) ? "SAME src and dst class are identical"
                                        : check_integer(args[2], 0, CLASS_IDS - 1, bad_class);
    }
    if (is_form(request, "automove", 1))
        return check_integer(args[1], 0, 2, "ERROR");
    if (!is_form(request, "automove", 2))
        return "ERROR";
    if (str_is(args[1], "window"))
        return check_integer(args[2], 3, 1800, "ERROR");
    return (str_is(args[1], "ratio") || str_is(args[1], "freeratio")) && is_decimal(args[2])
               ? "OK"
               : "ERROR";
}

void tuning_slabs(struct session *session, struct request *request) {
    answer(session, request, check_slabs(request));
}

void tuning_lru(struct session *session, struct request *request) {
    const struct str *args = request->args;
    bool valid = false;
    uint32_t hot;
    if (is_form(request, "tune", 4))
        valid = parse_u32(args[1], &hot) && is_integer_in(args[2], 0, 80 - (int64_t)hot) &&
                is_decimal(args[3]) && is_decimal(args[4]);
    else if (is_form(request, "mode", 1))
        valid = str_is(args[1], "flat") || str_is(args[1], "segmented");
    else if (is_form(request, "temp_ttl", 1))
        valid = is_integer_in(args[1], INT32_MIN, INT32_MAX);
    answer(session, request, valid ? "OK" : "ERROR");
}

/* Sets the option ext_NAME, if it is one that may change. */
static bool set_flash_option(struct str name, struct str value) {
    FOR_EACH_OPTION (option) {
        struct str own = str_of(option->name ? option->name : "");
        if (option->live && str_starts_with(own, STR("ext_")) &&
            str_eq_nocase(str_skip(own, strlen("ext_")), name)) {
            struct buf remark = {0};
            if (option->kind == OPTION_BOOL)
                value = str_is(value, "0") ? STR("no") : STR("yes");
            bool valid = option_set(option, &settings, value, &remark);
            buf_free(&remark);
            return valid;
        }
    }
    return false;
}

void tuning_extstore(struct session *session, struct request *request) {
    const struct str *args = request->args;
    bool valid = is_decimal(args[request->arg_count - 1]) &&
                 (request->arg_count == 3 ? str_is(args[0], "free_memchunks")
                                          : set_flash_option(args[0], args[1]));
    answer(session, request, valid ? "OK" : "ERROR");
}
