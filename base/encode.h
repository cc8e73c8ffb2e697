/* encode.h: keys as text, for dumps, logs and the meta protocol. */
#pragma once

#include <sys/types.h>

#include "base/buf.h"

/* Whether a key can stand as it is in a line of the text protocol: it has no space and no control
 * character. Any other key must be sent in base64. */
bool key_is_word(struct str key);

/* Appends `bytes` with all but letters, digits and `-._~` written as %XX. */
void percent_encode(struct buf *out, struct str bytes);

/* Appends `bytes` with only `%`, spaces, control bytes and bytes above ASCII written as %XX, which
 * keeps a key readable and a terminal safe. */
void percent_escape(struct buf *out, struct str bytes);

void base64_encode(struct buf *out, struct str bytes);

/* Both return the length written to `out`, or -1 if `text` is malformed or `room` too small. */
ssize_t percent_decode(struct str text, char *out, size_t room);
ssize_t base64_decode(struct str text, char *out, size_t room);
