/* libFuzzer's entry point. FUZZ_TARGET in the environment names the target. */
#include <stdlib.h>

#include "base/check.h"
#include "t/fuzz/fuzz.h"

static const struct fuzz_target *target = fuzz_targets;

__attribute__((constructor)) static void choose_target(void) {
    const char *name = getenv("FUZZ_TARGET");
    while (name && target->name && strcmp(target->name, name) != 0)
        target++;
    CHECK(name && target->name);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    target->run((struct str){(const char *)data, size});
    return 0;
}
