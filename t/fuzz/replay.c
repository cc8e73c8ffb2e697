/* Runs every target on its committed corpus, which holds one percent-escaped input a line. */
#include <stdio.h>
#include <stdlib.h>

#include "base/encode.h"
#include "t/fuzz/fuzz.h"

static void replay(const struct fuzz_target *target) {
    struct buf path = {0};
    const char *source = getenv("srcdir"); /* `make check` sets it */
    buf_printf(&path, "%s/t/fuzz/corpus/%s.txt", source ? source : ".", target->name);
    FILE *corpus = fopen(path.data, "r");
    CHECK(corpus);
    char *line = NULL;
    size_t room = 0;
    unsigned count = 0;
    for (ssize_t length; (length = getline(&line, &room, corpus)) > 0;) {
        fprintf(stderr, "%s:%u\n", path.data, ++count);
        char *bytes = malloc(room);
        ssize_t size = percent_decode(str_trim((struct str){line, (size_t)length}), bytes, room);
        CHECK(size >= 0);
        char *input = fuzz_exact_copy((struct str){bytes, (size_t)size});
        target->run((struct str){input, (size_t)size});
        free(input);
        free(bytes);
    }
    CHECK(count > 0);
    free(line);
    fclose(corpus);
    buf_free(&path);
}

int main(void) {
    for (const struct fuzz_target *target = fuzz_targets; target->name; target++)
        replay(target);
    return EXIT_SUCCESS;
}
