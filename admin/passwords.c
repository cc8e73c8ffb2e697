#include "admin/passwords.h"

#include <stdlib.h>
#include <sys/random.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

struct entry {
    uint64_t hash;
    struct str user, password;
};

static struct entry make_entry(const struct passwords *passwords, struct str user,
                               struct str password) {
    uint64_t of_user = XXH3_64bits_withSeed(user.at, user.len, passwords->seed);
    return (struct entry){XXH3_64bits_withSeed(password.at, password.len, of_user), user, password};
}

/* The texts are compared only if the hashes agree, which a wrong guess cannot arrange. */
static int compare_entries(const void *left, const void *right) {
    const struct entry *a = left;
    const struct entry *b = right;
    if (a->hash != b->hash)
        return a->hash < b->hash ? -1 : 1;
    int order = str_compare(a->user, b->user);
    return order != 0 ? order : str_compare(a->password, b->password);
}

static size_t entry_count(const struct passwords *passwords) {
    return passwords->entries.len / sizeof(struct entry);
}

bool passwords_match(const struct passwords *passwords, struct str user, struct str password) {
    struct entry offered = make_entry(passwords, user, password);
    return entry_count(passwords) > 0 &&
           bsearch(&offered, passwords->entries.data, entry_count(passwords), sizeof offered,
                   compare_entries);
}

static bool has_control_byte(struct str line) {
    for (size_t i = 0; i < line.len; i++) {
        if ((unsigned char)line.at[i] < ' ' && line.at[i] != '\t')
            return true;
    }
    return false;
}

/* These two return what is wrong with the line, or NULL. */

static const char *add_entry(struct passwords *passwords, struct str user, struct str password) {
    if (user.len == 0 || password.len == 0)
        return "expected user:password";
    if (user.len + password.len > CREDENTIAL_BYTES_MAX)
        return "the user and password are too long";
    struct entry entry = make_entry(passwords, user, password);
    buf_put(&passwords->entries, (struct str){(const char *)&entry, sizeof entry});
    return passwords->entries.failed ? "out of memory" : NULL;
}

static const char *add_line(struct passwords *passwords, struct str line,
                            enum password_format format) {
    if (has_control_byte(line))
        return "holds a control character; save the file as UTF-8, with LF or CRLF line ends";
    if (line.len == 0 || line.at[0] == '#')
        return NULL;
    struct str user = str_trim(str_cut(&line, ':'));
    const char *fault = add_entry(passwords, user, str_trim(line));
    if (fault || format == PASSWORDS_PLAIN)
        return fault;
    return add_entry(passwords, user, str_trim(str_cut(&line, ':')));
}

static bool add_lines(struct passwords *passwords, enum password_format format, struct buf *why) {
    struct str text = buf_str(&passwords->text);
    for (unsigned number = 1; text.len > 0; number++) {
        struct str line = str_cut(&text, '\n');
        if (str_starts_with(line, BYTE_ORDER_MARK)) /* on any line, where files were joined */
            line = str_skip(line, BYTE_ORDER_MARK.len);
        const char *fault = add_line(passwords, str_trim(line), format);
        if (fault) {
            buf_printf(why, "line %u: %s", number, fault);
            return false;
        }
    }
    if (entry_count(passwords) == 0)
        buf_put(why,
                passwords->text.failed ? STR("out of memory") : STR("holds no user:password line"));
    return entry_count(passwords) > 0;
}

bool passwords_parse(struct passwords *passwords, struct str text, enum password_format format,
                     struct buf *why) {
    CHECK(getrandom(&passwords->seed, sizeof passwords->seed, 0) == sizeof passwords->seed);
    buf_put(&passwords->text, text);
    if (!add_lines(passwords, format, why)) {
        passwords_free(passwords);
        return false;
    }
    qsort(passwords->entries.data, entry_count(passwords), sizeof(struct entry), compare_entries);
    return true;
}

void passwords_free(struct passwords *passwords) {
    buf_free(&passwords->text);
    buf_free(&passwords->entries);
}
