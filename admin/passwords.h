/* passwords.h: a file of user:password lines, and checking a login against it. */
#pragma once

#include "base/buf.h"

/* The most bytes in a user's name and password together. */
#define CREDENTIAL_BYTES_MAX 1020

/* Empty when zeroed. */
struct passwords {
    struct buf credentials;
};

/* Fills in empty `passwords` from the text of a file. On failure they stay empty, and `why` names
 * the line without quoting it. */
bool passwords_parse(struct passwords *passwords, struct str text, struct buf *why);
bool passwords_load(struct passwords *passwords, const char *path, struct buf *why);

/* Takes the same time whichever users exist, and however much of a password is right. */
bool passwords_match(const struct passwords *passwords, struct str user, struct str password);

void passwords_free(struct passwords *passwords);
