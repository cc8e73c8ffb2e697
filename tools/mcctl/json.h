/* json.h: writes JSON to stdout as it is produced, so that a long list needs no memory.
 *
 * Each function adds one value to the object or array that is open. `name` is the member's name in
 * an object, and NULL in an array or at the top. A line end follows each complete document. */
#pragma once

#include "base/str.h"

void json_open_object(const char *name);
void json_open_array(const char *name);
void json_close(void);

void json_bool(const char *name, bool value);
void json_count(const char *name, uint64_t value);

/* NAN is written as null. */
void json_number(const char *name, double value);

/* `text` is UTF-8. */
void json_string(const char *name, const char *text);

/* A key may hold any bytes, and JSON cannot, so it is percent-escaped. */
void json_key(const char *name, struct str key);

/* `digits` is written as it stands, and must be a number in JSON's syntax. */
void json_digits(const char *name, struct str digits);
