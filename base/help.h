/* help.h: what -h, -V and -i print. */
#pragma once

#include "base/options.h"

/* Appends the text that an option of this kind asks for; false if it asks for none. */
bool help_print(enum option_kind kind, struct buf *out);

/* Appends, for example, "-p, --port". */
void help_flag_names(const struct option_info *option, struct buf *out);

/* Whether the option has a flag, or else a name after -o; and that, with its argument. */
bool help_has_name(const struct option_info *option, bool as_flag);
void help_usage(const struct option_info *option, bool as_flag, struct buf *out);
