/* meta_flags.h: the flags of a meta command, in its line and in its reply. */
#pragma once

#include "command.h"

/* Every meta command accepts every flag, and ignores those that it has no use for. */
struct meta_flags {
    uint64_t given;           /* a bit for each letter */
    int64_t ttl;              /* T */
    int64_t create_ttl;       /* N */
    int64_t recache_ttl;      /* R */
    int64_t last_ttl;         /* the later of T and N, which a created item is left with */
    uint64_t cas;             /* C */
    uint64_t new_cas;         /* E */
    uint64_t initial;         /* J */
    uint64_t delta;           /* D */
    uint32_t client_flags;    /* F */
    char mode;                /* M */
    bool recache_after_touch; /* R comes after T */
};

#define META_BIT(letter) ((uint64_t)1 << ((letter) - 'A'))

static inline bool meta_has(const struct meta_flags *flags, char letter) {
    return flags->given & META_BIT(letter);
}

/* Reads the arguments from `first` on, and decodes the request's key if they say that it is base64;
 * its hash is then out of date. Returns an error line or NULL. */
const char *meta_parse(struct request *request, unsigned first, struct meta_flags *flags);

/* Whether a reply gives the key in base64: as the item was stored, or without one as it came. */
bool meta_needs_base64(const struct request *request, const struct cache_item *item);

/* What a reply can tell. */
struct meta_facts {
    uint64_t letters; /* META_BITs of the flags that this reply answers, beside k and O */
    const struct cache_item *item;
    uint64_t earlier_expires; /* for a t that stands before the T */
};

/* Appends the answers to the arguments from `first` on, each after a blank, in their order. */
void meta_put_answers(struct session *session, const struct request *request, unsigned first,
                      const struct meta_facts *facts);
