/* help.h: what -h, -V and -i print. */
#pragma once

#include "base/options.h"

/* Appends the text that an option of this kind asks for; false if it asks for none. */
bool help_print(enum option_kind kind, struct buf *out);

/* Appends, for example, "-p, --port". */
void help_flag_names(const struct option_info *option, struct buf *out);
