#include "net/tls_context.h"

#include <openssl/err.h>

/* One recv() fetches this much, however many records it holds. */
#define READ_AHEAD_BYTES (64 * KB)

const char *tls_context_error(void) {
    unsigned long error = ERR_peek_error();
    const char *reason =
        ERR_SYSTEM_ERROR(error) ? strerror(ERR_GET_REASON(error)) : ERR_reason_error_string(error);
    return error && reason ? reason : "the peer hung up";
}

static bool refuse(struct buf *why, const char *option, const char *value) {
    buf_printf(why, "%s=%s: %s", option, value, tls_context_error());
    return false;
}

static bool load_identity(SSL_CTX *context, const struct settings *values, struct buf *why) {
    const char *chain = values->ssl_chain_cert;
    const char *key = values->ssl_key ? values->ssl_key : chain;
    int format = values->ssl_keyformat == 0 ? SSL_FILETYPE_PEM : SSL_FILETYPE_ASN1;
    /* Without a passphrase to try, OpenSSL would stop and ask for one at the terminal. */
    SSL_CTX_set_default_passwd_cb_userdata(context, "");
    if (SSL_CTX_use_certificate_chain_file(context, chain) != 1)
        return refuse(why, "ssl_chain_cert", chain);
    if (SSL_CTX_use_PrivateKey_file(context, key, format) != 1 ||
        SSL_CTX_check_private_key(context) != 1) {
        refuse(why, "ssl_key", key);
        buf_put(why, STR("; expected the certificate's key, without a passphrase"));
        return false;
    }
    return true;
}

static bool load_authorities(SSL_CTX *context, const struct settings *values, struct buf *why) {
    const char *path = values->ssl_ca_cert;
    if (!path)
        return true;
    if (SSL_CTX_load_verify_file(context, path) != 1)
        return refuse(why, "ssl_ca_cert", path);
    SSL_CTX_set_client_CA_list(context, SSL_load_client_CA_file(path));
    return true;
}

static bool set_policy(SSL_CTX *context, const struct settings *values, struct buf *why) {
    SSL_CTX_set_min_proto_version(context, TLS1_VERSION + values->ssl_min_version);
    /* Requests carry their own lengths, so a close without notice can cut none short unseen. */
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_CIPHER_SERVER_PREFERENCE |
                                     SSL_OP_IGNORE_UNEXPECTED_EOF);
    if (values->ssl_kernel_tls)
        SSL_CTX_set_options(context, SSL_OP_ENABLE_KTLS);
    if (!values->ssl_session_cache) {
        SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
        SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
        SSL_CTX_set_num_tickets(context, 0);
    }
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                  SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, READ_AHEAD_BYTES);
    return !values->ssl_ciphers || SSL_CTX_set_cipher_list(context, values->ssl_ciphers) == 1 ||
           refuse(why, "ssl_ciphers", values->ssl_ciphers);
}

SSL_CTX *tls_context_load(const struct settings *values, struct buf *why) {
    if (!values->ssl_chain_cert) {
        buf_put(why, STR("-Z needs a certificate: -o ssl_chain_cert=PATH"));
        return NULL;
    }
    ERR_clear_error();
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    if (!context)
        buf_printf(why, "cannot set up TLS: %s", tls_context_error());
    else if (set_policy(context, values, why) && load_identity(context, values, why) &&
             load_authorities(context, values, why))
        return context;
    SSL_CTX_free(context);
    return NULL;
}

const char *tls_context_date_fault(const SSL_CTX *context) {
    const X509 *certificate = SSL_CTX_get0_certificate(context);
    if (X509_cmp_current_time(X509_get0_notAfter(certificate)) < 0)
        return "has expired";
    return X509_cmp_current_time(X509_get0_notBefore(certificate)) > 0 ? "is not valid yet" : NULL;
}

bool tls_context_set_mode(SSL *ssl, enum tls_mode mode) {
    static const int checks[] = {
        [CERTIFICATE_IGNORED] = SSL_VERIFY_NONE,
        [CERTIFICATE_REQUESTED] = SSL_VERIFY_PEER,
        [CERTIFICATE_REQUIRED] = SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT,
    };
    unsigned char demand = (unsigned char)endpoint_certificate_demand(&settings, mode);
    SSL_set_verify(ssl, checks[demand], NULL);
    /* Resuming skips the check, so a session is good only where the same was demanded. */
    return SSL_set_session_id_context(ssl, &demand, sizeof demand) == 1;
}
