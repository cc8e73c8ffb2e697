#include "base/config_file.h"

#include <ctype.h>

#define FILE_MAX MB
#define WORDS_MAX 256

struct words {
    int count;
    char *at[WORDS_MAX + 1];
};

/* Unquotes the word at `*rest` where it lies, and moves past it. False if a quote is left open. */
static bool cut_word(char **rest) {
    char *from = *rest;
    char *to = from;
    char quote = 0;
    for (; *from && (quote || !(isspace((unsigned char)*from) || *from == '#')); from++) {
        if (*from == quote)
            quote = 0;
        else if (!quote && (*from == '"' || *from == '\''))
            quote = *from;
        else if (*from == '\\' && from[1] && quote != '\'')
            *to++ = *++from;
        else
            *to++ = *from;
    }
    *rest = isspace((unsigned char)*from) ? from + 1 : to;
    *to = '\0';
    return !quote;
}

/* Returns NULL, or what is wrong. */
static const char *split(char *line, struct words *words) {
    for (;;) {
        while (isspace((unsigned char)*line))
            line++;
        if (*line == '\0' || *line == '#')
            return NULL;
        if (words->count == WORDS_MAX)
            return "too many words";
        words->at[words->count++] = line;
        if (!cut_word(&line))
            return "a quote is not closed";
    }
}

/* Ends the line at `*rest` with a NUL in place of its LF, CRLF or CR, and moves past it. */
static char *cut_line(char **rest) {
    char *line = *rest;
    char *end = line + strcspn(line, "\r\n");
    *rest = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
    *end = '\0';
    return line;
}

static bool read_lines(char *text, const char *path, config_line_handler *handle, void *context,
                       struct buf *message) {
    size_t mark = message->len;
    if (str_starts_with(str_of(text), BYTE_ORDER_MARK))
        text += BYTE_ORDER_MARK.len;
    for (unsigned number = 1; *text; number++) {
        struct words words = {1, {(char *)path}};
        const char *fault = split(cut_line(&text), &words);
        buf_printf(message, "%s:%u: ", path, number);
        if (words.count > 1 && !handle(context, words.count, words.at, fault))
            return false;
        message->len = mark;
    }
    return true;
}

bool config_read(const char *path, config_line_handler *handle, void *context,
                 struct buf *message) {
    struct buf text = {0};
    bool done = false;
    if (!buf_read_file(&text, path, FILE_MAX))
        buf_printf(message, "--config %s: %m", path);
    else if (text.len == FILE_MAX || strlen(text.data) != text.len)
        buf_printf(message, "--config %s: expected plain text (UTF-8) of less than 1 MB", path);
    else
        done = read_lines(text.data, path, handle, context, message);
    buf_free(&text);
    return done;
}
