/* input.h: reading and checking what the user has typed or saved in a file. */
#pragma once

#include "base/str.h"

/* Takes the next line that is not blank from text that the user wrote, without a byte order mark
 * or white space around it. Empty at the end. */
struct str next_typed_line(struct str *text);

bool has_control_byte(struct str text);

/* Dies unless a key that the user gave has a length that servers take. */
void check_key(struct str key);
