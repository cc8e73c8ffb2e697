/* cmdline.h: reads a command line, and the configuration file that it names, into settings.
 *
 * A line that starts the original memcached should start us. So what is sloppy but plain in its
 * intent is accepted, with a note that says what was made of it. A line is refused only if it
 * cannot work, is unsafe, or would be misread. */
#pragma once

#include "base/buf.h"
#include "base/settings.h"

enum cmdline_result {
    CMDLINE_RUN,
    CMDLINE_PRINT, /* `message` is what was asked for, such as the help */
    CMDLINE_ERROR, /* `message` names the cause */
};

/* Resets `values`, and fills them in. `notes` gets a line for each thing that was ignored or not
 * taken to the letter. For one thread at a time, because getopt has global state. */
enum cmdline_result cmdline_parse(int argc, char **argv, struct settings *values,
                                  struct buf *message, struct buf *notes);
