/* endpoint.h: the entries of -l, which say where to listen and how to talk to clients there.
 *
 * An entry is [notls:|btls:|mtls:][proto[NAME]:][tag[NAME]:]HOST[:PORT], and commas or semicolons
 * separate the entries. This module only reads and checks them; listen.h opens the sockets. */
#pragma once

#include "base/buf.h"
#include "base/settings.h"

enum transport { TRANSPORT_TCP, TRANSPORT_UNIX, TRANSPORT_UDP };

enum tls_mode {
    TLS_OFF,
    TLS_ON,     /* client certificates as ssl_verify_mode says */
    TLS_BASIC,  /* btls: no client certificate */
    TLS_MUTUAL, /* mtls: a client certificate is required */
};

enum certificate_demand { CERTIFICATE_IGNORED, CERTIFICATE_REQUESTED, CERTIFICATE_REQUIRED };

struct endpoint {
    struct str address; /* HOST or HOST:PORT, borrowed from the entry */
    enum tls_mode tls;
    enum protocol_choice protocol;
};

/* All the entries: those of -l, or else loopback. */
struct str endpoint_list(const struct settings *values);

/* Returns the next entry, empty at the end, and moves `list` past it. */
struct str endpoint_cut(struct str *list);

bool endpoint_parse(const struct settings *values, struct str entry, struct endpoint *endpoint,
                    struct buf *why);

/* What a listener asks of its clients. */
enum certificate_demand endpoint_certificate_demand(const struct settings *values,
                                                    enum tls_mode mode);

/* Whether a listener can ask that of them. If not, says why. */
bool endpoint_check_tls(const struct settings *values, enum tls_mode mode, enum transport transport,
                        struct buf *why);

/* Checks -l and -s without opening a socket. */
bool endpoint_check_all(const struct settings *next, struct buf *why);
