/* sample.h: a random sample of a pool's keys, with the server that each was found on. It is the
 * evidence against which a scheme is judged. */
#pragma once

#include "tools/mcctl/placement.h"

struct sighting {
    struct str key;
    int from_index; /* the server's place in the pool */
    int to_index;   /* its place in the pool's new list, or -1 */
};

struct sample {
    const struct server_list *from;
    const struct server_list *to;
    struct sighting *at; /* sorted by key, so that the keys with one prefix stand together */
    size_t count;
};

/* Takes up to about 30,000 keys from the servers of `from`, leaving out what mcctl itself has put
 * there. `to` is the list that the pool is changing to, or `from` again. Dies if a server fails. */
struct sample sample_take(const struct server_list *from, const struct server_list *to);
void sample_free(struct sample *sample);

/* How well one scheme explains a sample. */
struct fit {
    struct scheme scheme;
    size_t at_home;                 /* keys that are where the scheme puts them in `from` */
    size_t misplaced;               /* keys that are where it puts them in neither list */
    const struct sighting *example; /* one of those, or NULL */
};

/* Judges `scheme`, after adding any further prefixes that the sample shows to be in use.
 * The result takes over the scheme's list of prefixes. */
struct fit sample_fit(const struct sample *sample, struct scheme scheme);

/* Whether so many keys are at home that chance cannot account for it. With one server, or a few
 * keys, every scheme fits. */
bool sample_confirms(const struct sample *sample, const struct fit *fit);
