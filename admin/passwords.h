/* passwords.h: the text of a file of user:password lines, and checking a login against it. */
#pragma once

#include "base/buf.h"

/* The most bytes in a user's name and password together. */
#define CREDENTIAL_BYTES_MAX 1020

enum password_format {
    PASSWORDS_PLAIN,       /* the password is the rest of the line */
    PASSWORDS_WITH_FIELDS, /* it may also end at a further colon, as in /etc/shadow */
};

/* Empty when zeroed. */
struct passwords {
    struct buf text;    /* a copy of the file */
    struct buf entries; /* they point into `text`, and are sorted by a hash with this seed: */
    uint64_t seed;
};

/* Fills in empty `passwords` from the text of a file. On failure they stay empty, and `why` names
 * the line without quoting it. */
bool passwords_parse(struct passwords *passwords, struct str text, enum password_format format,
                     struct buf *why);

/* The time that this takes tells neither whether the user exists nor how much of the password is
 * right, because user and password are looked up together, by a hash with a secret seed. */
bool passwords_match(const struct passwords *passwords, struct str user, struct str password);

void passwords_free(struct passwords *passwords);
