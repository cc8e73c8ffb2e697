/* listen.h: the sockets that the settings ask for. The list is fixed once threads run. */
#pragma once

#include "base/settings.h"
#include "net/address.h"

enum transport { TRANSPORT_TCP, TRANSPORT_UNIX, TRANSPORT_UDP };

enum tls_mode {
    TLS_OFF,
    TLS_ON,     /* client certificates as ssl_verify_mode says */
    TLS_BASIC,  /* btls: no client certificate */
    TLS_MUTUAL, /* mtls: a client certificate is required */
};

enum certificate_demand { CERTIFICATE_IGNORED, CERTIFICATE_REQUESTED, CERTIFICATE_REQUIRED };

struct listener {
    struct listener *next;
    int fd;
    enum transport transport;
    enum tls_mode tls;
    enum protocol_choice protocol;
    bool adopted;
    union address address;
    struct buf name; /* as `stats conns` shows it, with a NUL after it */
};

extern struct listener *listeners;

/* Binds them all, or logs why not. */
bool listen_open(void);

/* Takes over a socket that is already bound, as with socket activation, in place
 * of listen_open(). */
bool listen_adopt(int fd);

/* Returns one more socket at a UDP listener's address, which gets a share of its clients; or -1
 * with errno set. */
int listen_again(const struct listener *listener);

void listen_close(void);

/* What a listener asks of its clients. */
enum certificate_demand listen_certificate_demand(enum tls_mode mode);
