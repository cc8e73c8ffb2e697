/* tls_context.h: turns the ssl_* settings, and the files that they name, into OpenSSL's terms. */
#pragma once

#include <openssl/ssl.h>

#include "net/listen.h"

/* Reads the files as they are now. Returns NULL, and says why, if any of them will not do. */
SSL_CTX *tls_context_load(const struct settings *values, struct buf *why);

/* NULL if the server's certificate is valid today, and otherwise what is wrong with it. */
const char *tls_context_date_fault(const SSL_CTX *context);

/* Sets what a connection asks of its client's certificate. */
bool tls_context_set_mode(SSL *ssl, enum tls_mode mode);

/* The first cause in this thread's queue of OpenSSL errors. */
const char *tls_context_error(void);
