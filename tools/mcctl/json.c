#include "tools/mcctl/json.h"

#include <inttypes.h>
#include <math.h>

#include "tools/mcctl/console.h"

#define MAX_NESTING 256

static char closers[MAX_NESTING]; /* the bracket that ends each open object or array */
static size_t nesting;
static bool needs_comma;

static void print_quoted(const char *text) {
    putchar('"');
    for (; *text; text++) {
        if (*text == '"' || *text == '\\')
            printf("\\%c", *text);
        else if ((unsigned char)*text < ' ')
            printf("\\u%04x", *text);
        else
            putchar(*text);
    }
    putchar('"');
}

static void begin_value(const char *name) {
    if (needs_comma)
        fputs(", ", stdout);
    needs_comma = true;
    if (name) {
        print_quoted(name);
        fputs(": ", stdout);
    }
}

static void open_container(const char *name, char opener, char closer) {
    CHECK(nesting < MAX_NESTING);
    begin_value(name);
    putchar(opener);
    closers[nesting++] = closer;
    needs_comma = false;
}

void json_open_object(const char *name) {
    open_container(name, '{', '}');
}

void json_open_array(const char *name) {
    open_container(name, '[', ']');
}

void json_close(void) {
    CHECK(nesting > 0);
    putchar(closers[--nesting]);
    needs_comma = nesting > 0;
    if (nesting == 0) {
        putchar('\n');
        fflush(stdout);
    }
}

void json_bool(const char *name, bool value) {
    begin_value(name);
    fputs(value ? "true" : "false", stdout);
}

void json_count(const char *name, uint64_t value) {
    begin_value(name);
    printf("%" PRIu64, value);
}

void json_number(const char *name, double value) {
    begin_value(name);
    if (isfinite(value))
        printf("%.15g", round(value * 1e6) / 1e6);
    else
        fputs("null", stdout);
}

void json_string(const char *name, const char *text) {
    begin_value(name);
    print_quoted(text);
}

void json_key(const char *name, struct str key) {
    json_string(name, escaped(key));
}

void json_digits(const char *name, struct str digits) {
    begin_value(name);
    fwrite(digits.at, 1, digits.len, stdout);
}
