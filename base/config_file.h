/* config_file.h: splits a file such as Debian's /etc/memcached.conf into lines of words.
 *
 * `#` starts a comment. Quotes and backslashes keep it, or a space, in a word, as in a shell. */
#pragma once

#include "base/buf.h"

/* Gets the words of a line as main() would: from argv[1] on, and at least one. They are borrowed.
 * `fault` is NULL, or says why the rest of the line could not be split. The message begins with the
 * file and the line's number; to refuse the line, the handler adds the cause and returns false. */
typedef bool config_line_handler(void *context, int argc, char **argv, const char *fault);

/* Stops at the first fault, and then `message` has the file, the line's number and the cause. */
bool config_read(const char *path, config_line_handler *handle, void *context, struct buf *message);
