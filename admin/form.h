/* form.h: telling the subcommands of an administrative command apart. */
#pragma once

#include "request.h"

/* Whether the request is this subcommand with `count` arguments after it. */
static inline bool is_form(const struct request *request, const char *word, unsigned count) {
    return request->arg_count == 1 + count && str_is(request->args[0], word);
}
