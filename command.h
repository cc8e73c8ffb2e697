/* command.h: the commands of the text protocol, classic, meta and administrative. Each is one row,
 * from which command.c finds its end in the input, checks its arguments, tells the gate what it
 * needs, and writes the help. */
#pragma once

#include "request.h"

#define BAD_FORMAT "CLIENT_ERROR bad command line format"
#define BAD_EXPTIME "CLIENT_ERROR invalid exptime argument"
#define TOO_LARGE "SERVER_ERROR object too large for cache"
#define NO_MEMORY "SERVER_ERROR out of memory storing object"
#define NOT_NUMERIC "CLIENT_ERROR cannot increment or decrement non-numeric value"

/* For `max_args`: the handler decides. It sees at most REQUEST_ARGS_MAX. */
#define ANY_ARGS UINT8_MAX

enum command_form {
    FORM_PLAIN,
    FORM_KEY,      /* the first argument is a key */
    FORM_STORAGE,  /* so too, and a data block follows the line */
    FORM_KEY_LIST, /* any number of keys, each run as a request of its own */
};

struct command {
    struct str name;
    request_handler *run;
    const char *usage;
    /* For a command whose arguments decide what it needs: corrects the demand made from `access`.
     */
    void (*refine)(struct request *request, struct demand *demand);
    enum access access;
    enum command_kind kind;
    enum command_form form;
    uint8_t min_args, max_args; /* without the name and noreply */
    bool noreply;
    /* FORM_STORAGE: which argument is the block's length, and what fills in `store` from the
     * others. That runs while decoding, and returns an error line or NULL. */
    uint8_t length_arg;
    const char *(*prepare)(struct request *request);
    /* For handlers that several commands share. */
    enum store_mode mode;
    bool with_cas, touches, decrements;
};

#define COMMAND(word, handler, arguments, ...)                                                     \
    { .name = {word, sizeof(word) - 1}, .run = (handler), .usage = (arguments), __VA_ARGS__ }

/* Each ends with a row that has no name. */
extern const struct command classic_commands[], meta_commands[], admin_commands[];

/* Appends a line for each command, or for the one named. False if there is none of that name. */
bool command_help(struct buf *out, struct str name);

/* Reads an expiry as the cache wants it. */
bool parse_exptime(struct str text, int64_t *exptime);
bool parse_u32(struct str text, uint32_t *number);

/* Appends `line` and CRLF, unless the request said noreply. */
ALWAYS_INLINE void answer(struct session *session, const struct request *request,
                          const char *line) {
    if (!request->quiet) {
        session_put(session, str_of(line));
        session_put(session, STR("\r\n"));
    }
}

/* The handler of `set` before a login, when its data is "user password". */
request_handler text_login;
