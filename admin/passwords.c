#include "admin/passwords.h"

#define FILE_BYTES_MAX MB

/* Padded with zeros to one size, so that comparing two tells nothing of their lengths. */
union credential {
    struct {
        uint16_t user_length, password_length;
        char text[CREDENTIAL_BYTES_MAX];
    };
    uint64_t words[(CREDENTIAL_BYTES_MAX + 4) / 8];
};

_Static_assert((CREDENTIAL_BYTES_MAX + 4) % 8 == 0, "the words must cover the text");

static bool make_credential(union credential *credential, struct str user, struct str password) {
    if (user.len + password.len > CREDENTIAL_BYTES_MAX)
        return false;
    *credential = (union credential){.user_length = (uint16_t)user.len,
                                     .password_length = (uint16_t)password.len};
    memcpy(mempcpy(credential->text, user.at, user.len), password.at, password.len);
    return true;
}

bool passwords_match(const struct passwords *passwords, struct str user, struct str password) {
    union credential offered;
    if (!make_credential(&offered, user, password))
        return false;
    const union credential *known = (const union credential *)passwords->credentials.data;
    bool found = false;
    for (size_t i = 0; i < passwords->credentials.len / sizeof *known; i++) {
        volatile uint64_t difference = 0; /* so that the compiler cannot stop at the first */
        for (size_t word = 0; word < COUNT_OF(offered.words); word++)
            difference |= known[i].words[word] ^ offered.words[word];
        found |= difference == 0;
    }
    return found;
}

static bool has_control_byte(struct str line) {
    for (size_t i = 0; i < line.len; i++) {
        if ((unsigned char)line.at[i] < ' ' && line.at[i] != '\t')
            return true;
    }
    return false;
}

/* Returns what is wrong with the line, or NULL. */
static const char *add_line(struct passwords *passwords, struct str line) {
    if (has_control_byte(line))
        return "holds a control character; save the file as UTF-8, with LF or CRLF line ends";
    if (line.len == 0 || line.at[0] == '#')
        return NULL;
    struct str user = str_trim(str_cut(&line, ':'));
    struct str password = str_trim(line);
    union credential credential;
    if (user.len == 0 || password.len == 0)
        return "expected user:password";
    if (!make_credential(&credential, user, password))
        return "the user and password are too long";
    buf_put(&passwords->credentials, (struct str){(const char *)&credential, sizeof credential});
    return passwords->credentials.failed ? "out of memory" : NULL;
}

bool passwords_parse(struct passwords *passwords, struct str text, struct buf *why) {
    for (unsigned number = 1; text.len > 0; number++) {
        struct str line = str_cut(&text, '\n');
        if (str_starts_with(line, BYTE_ORDER_MARK)) /* on any line, where files were joined */
            line = str_skip(line, BYTE_ORDER_MARK.len);
        const char *fault = add_line(passwords, str_trim(line));
        if (fault) {
            buf_printf(why, "line %u: %s", number, fault);
            passwords_free(passwords);
            return false;
        }
    }
    if (passwords->credentials.len == 0)
        buf_put(why, STR("holds no user:password line"));
    return passwords->credentials.len > 0;
}

bool passwords_load(struct passwords *passwords, const char *path, struct buf *why) {
    struct buf text = {0};
    bool loaded = false;
    if (!buf_read_file(&text, path, FILE_BYTES_MAX + 1))
        buf_printf(why, "%m");
    else if (text.len > FILE_BYTES_MAX)
        buf_printf(why, "is larger than %zu bytes", FILE_BYTES_MAX);
    else
        loaded = passwords_parse(passwords, buf_str(&text), why);
    buf_free(&text);
    return loaded;
}

void passwords_free(struct passwords *passwords) {
    buf_free(&passwords->credentials);
}
