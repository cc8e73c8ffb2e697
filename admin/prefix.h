/* prefix.h: flush_prefix, which removes every key that begins with some bytes. */
#pragma once

#include "request.h"

request_handler flush_prefix_command;
