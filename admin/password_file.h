/* password_file.h: the passwords in force, which follow their file as it changes.
 *
 * The file is read about twice a second. Its contents are compared, not its times, so it may be
 * rewritten in place, renamed into place, or reached through a link that is switched. New contents
 * count once they have been read twice and their writer has closed the file. If they are broken,
 * the old passwords stand.
 *
 * Threads: any, between password_file_open() and password_file_close(). */
#pragma once

#include "admin/passwords.h"

/* Whether password_file_open() would succeed; if not, `why` says so. A file with fields belongs to
 * SASL, which can do without: it may be missing, empty, or a database of Cyrus's. */
bool password_file_check(const char *path, enum password_format format, struct buf *why);

/* Logs why it failed. `path` is borrowed until password_file_close(). */
bool password_file_open(const char *path, enum password_format format);
void password_file_close(void);

/* Looks at the file if that is due. Call it several times a second. */
void password_file_poll(void);

/* Takes the file as it is now. */
void password_file_reload(void);

bool password_file_has_users(void);
bool password_file_match(struct str user, struct str password);
