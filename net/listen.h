/* listen.h: the sockets that the settings ask for. The list is fixed once threads run.
 *
 * They open in two steps. Binding comes early, to find a taken port before a saved cache is loaded.
 * Listening comes last, so that until we can serve, clients are refused at once and do not hang. */
#pragma once

#include "net/address.h"
#include "net/endpoint.h"

struct listener {
    struct listener *next;
    int fd;
    enum transport transport;
    enum tls_mode tls;
    enum protocol_choice protocol;
    bool adopted; /* systemd passed it, and it listens already */
    union address address;
    struct buf name; /* as `stats conns` shows it, with a NUL after it */
};

extern struct listener *listeners;

/* The two steps. Each logs why it failed. */
bool listen_bind(void);
bool listen_open(void);

/* Takes over a socket that is already bound, in place of listen_bind(). For socket activation. */
bool listen_adopt(int fd);

/* Returns one more socket at a UDP listener's address, which gets a share of its clients; or -1
 * with errno set. */
int listen_again(const struct listener *listener);

void listen_close(void);

/* Sets a TCP socket's options. A connection inherits them from its listener, unless it was already
 * waiting when we adopted that. */
void listen_prepare_tcp(int fd);
