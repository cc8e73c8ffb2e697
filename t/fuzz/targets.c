#include <ctype.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "admin/passwords.h"
#include "base/cmdline.h"
#include "base/options.h"
#include "t/fuzz/fuzz.h"

#define WORDS_MAX 64

char *fuzz_exact_copy(struct str bytes) {
    char *copy = malloc(bytes.len);
    CHECK(copy);
    return memcpy(copy, bytes.at, bytes.len);
}

void fuzz_fill_file(struct str contents) {
    int fd = memfd_create("fuzz", 0);
    CHECK(write(fd, contents.at, contents.len) == (ssize_t)contents.len);
    CHECK(dup2(fd, FUZZ_FD) == FUZZ_FD);
    close(fd);
}

bool fuzz_command_line(struct str words, char separator) {
    char *argv[WORDS_MAX + 1] = {"memcached"};
    int argc = 1;
    while (argc < WORDS_MAX && words.len > 0) {
        struct str word = str_cut(&words, separator);
        if (str_starts_with(word, STR("--conf"))) { /* its shortest abbreviation */
            fuzz_fill_file(words);
            words.len = 0;
            word = STR("--config=" FUZZ_FILE);
        }
        argv[argc++] = strndup(word.at, word.len);
    }
    struct buf message = {0};
    struct buf notes = {0};
    enum cmdline_result result = cmdline_parse(argc, argv, &settings, &message, &notes);
    buf_free(&notes);
    CHECK((message.len == 0) == (result == CMDLINE_RUN));
    buf_free(&message);
    while (--argc > 0)
        free(argv[argc]);
    return result == CMDLINE_RUN;
}

void fuzz_options(struct str input) {
    if (!fuzz_command_line(input, '\n'))
        return;
    struct buf shown = {0};
    FOR_EACH_OPTION (option) {
        if (option->name)
            option_show(option, &shown);
        if (option->kind == OPTION_INT)
            CHECK(*(setting_number *)option->field >= option->min &&
                  *(setting_number *)option->field <= option->max);
    }
    buf_free(&shown);
}

void fuzz_passwords(struct str input) {
    struct passwords passwords = {0};
    struct buf why = {0};
    bool parsed = passwords_parse(&passwords, input, PASSWORDS_WITH_FIELDS, &why);
    CHECK(parsed == (why.len == 0));
    struct str password = str_cut(&input, '\n');
    struct str user = str_trim(str_cut(&password, ':'));
    bool is_entry = parsed && user.len > 0 && isalnum((unsigned char)user.at[0]);
    bool matches = passwords_match(&passwords, user, str_trim(password));
    CHECK(is_entry ? matches : parsed || !matches);
    CHECK(!passwords_match(&passwords, user, STR("")));
    passwords_free(&passwords);
    buf_free(&why);
}

/* Text and meta share a decoder, and differ in their corpus. */
const struct fuzz_target fuzz_targets[] = {
    {"text", fuzz_text}, {"meta", fuzz_text},           {"binary", fuzz_binary},
    {"udp", fuzz_udp},   {"passwords", fuzz_passwords}, {"options", fuzz_options},
    {NULL, NULL},
};
