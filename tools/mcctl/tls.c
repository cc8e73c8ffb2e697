#include "tools/mcctl/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>

#include "tools/mcctl/options.h"

static SSL_CTX *context;

static const char *library_error(void) {
    unsigned long code = ERR_peek_error();
    if (ERR_SYSTEM_ERROR(code))
        return strerror(ERR_GET_REASON(code));
    const char *reason = ERR_reason_error_string(code);
    return reason ? reason : "unknown TLS error";
}

static void check_loaded(int status, const char *path) {
    if (status != 1)
        die("cannot use %s: %s", path, library_error());
}

void tls_setup(void) {
    context = allocated(SSL_CTX_new(TLS_client_method()));
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE);
    if (options.tls_ca)
        check_loaded(SSL_CTX_load_verify_file(context, options.tls_ca), options.tls_ca);
    else
        check_loaded(SSL_CTX_set_default_verify_paths(context), "the system's certificates");
    if (options.tls_key && !options.tls_cert)
        die("--tls-key needs --tls-cert");
    if (options.tls_cert) {
        const char *key = options.tls_key ? options.tls_key : options.tls_cert;
        check_loaded(SSL_CTX_use_certificate_chain_file(context, options.tls_cert),
                     options.tls_cert);
        check_loaded(SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM), key);
    }
}

SSL *tls_start(int fd, const char *host) {
    SSL *tls = allocated(SSL_new(context));
    bool is_address = X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), host);
    if (!SSL_set_fd(tls, fd) ||
        (!is_address && !(SSL_set1_host(tls, host) && SSL_set_tlsext_host_name(tls, host))))
        die("%s: cannot start TLS: %s", host, library_error());
    SSL_set_connect_state(tls);
    return tls;
}

void tls_free(SSL *tls) {
    SSL_free(tls);
}

static ssize_t translate_failure(SSL *tls, short *wait_for) {
    int cause = SSL_get_error(tls, 0);
    if (cause == SSL_ERROR_ZERO_RETURN)
        return 0;
    if (cause == SSL_ERROR_WANT_READ || cause == SSL_ERROR_WANT_WRITE) {
        *wait_for = cause == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
        errno = EAGAIN;
    } else if (cause != SSL_ERROR_SYSCALL) {
        errno = EPROTO;
    }
    return -1;
}

ssize_t tls_read(SSL *tls, char *room, size_t size, short *wait_for) {
    ERR_clear_error();
    return SSL_read_ex(tls, room, size, &size) ? (ssize_t)size : translate_failure(tls, wait_for);
}

ssize_t tls_write(SSL *tls, struct str bytes, short *wait_for) {
    size_t sent;
    ERR_clear_error();
    return SSL_write_ex(tls, bytes.at, bytes.len, &sent) ? (ssize_t)sent
                                                         : translate_failure(tls, wait_for);
}

const char *tls_problem(const SSL *tls) {
    long verdict = SSL_get_verify_result(tls);
    return verdict == X509_V_OK ? library_error() : X509_verify_cert_error_string(verdict);
}
