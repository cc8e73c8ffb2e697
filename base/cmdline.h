/* cmdline.h: reads a command line, and the configuration file that it names, into `settings`. */
#pragma once

#include "base/buf.h"

enum cmdline_result {
    CMDLINE_RUN,
    CMDLINE_PRINT, /* `message` is what was asked for, such as the help */
    CMDLINE_ERROR, /* `message` names the cause */
};

/* Starts from the initial values. Not for use once threads run. */
enum cmdline_result cmdline_parse(int argc, char **argv, struct buf *message);
