/* tls.h: the client's side of TLS on a non-blocking socket, set up by the --tls options. */
#pragma once

#include <sys/types.h>

#include "tools/mcctl/console.h"

struct ssl_st;

#ifdef HAVE_OPENSSL

/* Loads the certificates, or dies. */
void tls_setup(void);

/* The first read or write shakes hands, and checks the certificate against `host`. */
struct ssl_st *tls_start(int fd, const char *host);
void tls_free(struct ssl_st *tls);

/* As read(2) and write(2). With EAGAIN, *wait_for has the poll(2) event that is needed. With
 * EPROTO, tls_problem() says more. */
ssize_t tls_read(struct ssl_st *tls, char *room, size_t size, short *wait_for);
ssize_t tls_write(struct ssl_st *tls, struct str bytes, short *wait_for);
const char *tls_problem(const struct ssl_st *tls);

#else

#define tls_setup() die("this mcctl was built without TLS")
#define tls_start(fd, host) NULL
#define tls_free(tls) ((void)0)
#define tls_read(tls, room, size, wait_for) (-1)
#define tls_write(tls, bytes, wait_for) (-1)
#define tls_problem(tls) ""

#endif
