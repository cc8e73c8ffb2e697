/* settings.h: the values of the options in settings.def, for any thread to read.
 *
 * Commands and reloads change some of them, so all are atomic. A text that a reload replaces stays
 * in memory until the daemon stops, so a reader needs no lock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/util.h"

/* The version of stock memcached whose protocol we speak. Clients parse it. */
#define PROTOCOL_LEVEL "1.6.45"

/* The values of binding_protocol. */
enum protocol_choice { PROTOCOL_AUTO, PROTOCOL_ASCII, PROTOCOL_BINARY };

typedef _Atomic int64_t setting_number;
typedef setting_number setting_INT, setting_OCTAL, setting_SIZE, setting_FRACTION, setting_COUNT,
    setting_CHAR, setting_BOOL, setting_CHOICE;
typedef char *_Atomic setting_text; /* NULL when not given */
typedef setting_text setting_TEXT, setting_LIST, setting_REPEATED;

struct settings {
#define SETTING(name, type, ...) setting_##type name;
#define OTHER(...)
#include "base/settings.def"
#undef SETTING
#undef OTHER
};

extern struct settings settings;
