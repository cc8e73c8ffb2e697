#include "net/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "net/tls_context.h"

#define RECORD_BYTES SSL3_RT_MAX_PLAIN_LENGTH

struct tls {
    SSL *ssl;
    struct stats *stats;
    int fd;
    bool established;
    bool starved; /* what OpenSSL holds, if anything, is part of a record */
    bool failed;  /* after which OpenSSL allows no further call */
};

/* Each connection holds a reference of its own to the context that it began with. */
static SSL_CTX *context;
static pthread_mutex_t context_lock = PTHREAD_MUTEX_INITIALIZER;

/* The certificate */

static void replace_context(SSL_CTX *fresh) {
    pthread_mutex_lock(&context_lock);
    SSL_CTX *old = context;
    context = fresh;
    pthread_mutex_unlock(&context_lock);
    SSL_CTX_free(old);
}

bool tls_refresh(struct buf *why) {
    if (!settings.ssl_enabled) {
        buf_put(why, STR("TLS not enabled"));
        return false;
    }
    SSL_CTX *fresh = tls_context_load(&settings, why);
    if (!fresh)
        return false;
    /* Clients that do not check the dates can still connect, so this is no reason to stop. */
    const char *fault = tls_context_date_fault(fresh);
    if (fault)
        log_line("warning: the certificate in %s %s", settings.ssl_chain_cert, fault);
    replace_context(fresh);
    return true;
}

static const char *key_file(const struct settings *values) {
    const char *key = values->ssl_key;
    return key ? key : values->ssl_chain_cert;
}

/* A key that only root may read was loaded before we gave up root. It must not block reloads. */
static bool is_key_out_of_reach(const struct settings *next) {
    const char *key = key_file(next);
    return settings.ssl_enabled && key && strcmp(key, key_file(&settings)) == 0 &&
           access(key, R_OK) != 0 && errno == EACCES;
}

bool tls_check(const struct settings *next, struct buf *why) {
    if (!next->ssl_enabled || is_key_out_of_reach(next))
        return true;
    SSL_CTX *trial = tls_context_load(next, why);
    bool loaded = trial != NULL;
    SSL_CTX_free(trial);
    return loaded;
}

void tls_apply(void) {
    struct buf why = {0};
    if (settings.ssl_enabled && !tls_refresh(&why))
        log_cause("the old certificate stays", &why);
}

bool tls_start(void) {
    struct buf why = {0};
    return !settings.ssl_enabled || tls_refresh(&why) || log_cause("-Z", &why);
}

void tls_stop(void) {
    replace_context(NULL);
}

/* Connections */

struct tls *tls_open(int fd, enum tls_mode mode, struct stats *stats) {
    pthread_mutex_lock(&context_lock);
    SSL *ssl = SSL_new(context);
    pthread_mutex_unlock(&context_lock);
    struct tls *tls = malloc(sizeof *tls);
    if (!tls || !ssl || SSL_set_fd(ssl, fd) != 1 || !tls_context_set_mode(ssl, mode)) {
        SSL_free(ssl);
        free(tls);
        return NULL;
    }
    SSL_set_accept_state(ssl);
    *tls = (struct tls){.ssl = ssl, .stats = stats, .fd = fd};
    return tls;
}

void tls_close(struct tls *tls) {
    if (tls->established && !tls->failed)
        SSL_shutdown(tls->ssl);
    SSL_free(tls->ssl);
    free(tls);
}

static ssize_t fail(struct tls *tls, int error) {
    tls->failed = true;
    /* A reset is no fault of TLS, and neither is a probe that connects and sends nothing. */
    if (tls->established ? error != SSL_ERROR_SSL : BIO_number_read(SSL_get_rbio(tls->ssl)) == 0)
        return STREAM_FAILED;
    if (tls->established)
        stat_inc(tls->stats, ssl_proto_errors);
    else
        stat_inc(tls->stats, ssl_handshake_errors);
    if (settings.verbosity >= LOG_ERRORS)
        log_line("<%d TLS failed: %s", tls->fd, tls_context_error());
    return STREAM_FAILED;
}

/* Why a call that returned `result` did nothing, in the terms of stream.h. */
static ssize_t obstacle(struct tls *tls, int result) {
    int error = SSL_get_error(tls->ssl, result);
    if (error == SSL_ERROR_WANT_READ) {
        tls->starved = true;
        return STREAM_WANTS_READ;
    }
    if (error == SSL_ERROR_WANT_WRITE)
        return STREAM_WANTS_WRITE;
    return error == SSL_ERROR_ZERO_RETURN && tls->established ? 0 : fail(tls, error);
}

ssize_t tls_read(struct tls *tls, char *into, size_t room) {
    if (tls->failed)
        return STREAM_FAILED;
    ERR_clear_error(); /* SSL_get_error() would blame this connection for another's */
    if (unlikely(!tls->established)) {
        int result = SSL_do_handshake(tls->ssl);
        if (result != 1)
            return obstacle(tls, result);
        tls->established = true;
        if (!SSL_session_reused(tls->ssl))
            stat_inc(tls->stats, ssl_new_sessions);
    }
    tls->starved = false;
    size_t total = 0;
    do { /* A call gives one record. Stopping when none is left spares a recv() that would fail. */
        size_t count;
        if (!SSL_read_ex(tls->ssl, into + total, room - total, &count)) {
            ssize_t outcome = obstacle(tls, 0);
            return total > 0 ? (ssize_t)total : outcome;
        }
        total += count;
    } while (total < room && SSL_has_pending(tls->ssl));
    return (ssize_t)total;
}

/* An end or a failure that came behind the last bytes has yet to be read, too. */
bool tls_has_buffered(const struct tls *tls) {
    return tls->failed || (SSL_get_shutdown(tls->ssl) & SSL_RECEIVED_SHUTDOWN) ||
           (!tls->starved && SSL_has_pending(tls->ssl));
}

/* Writing */

/* The segments that are still to be written, the first of them from `offset`. */
struct unwritten {
    const struct iovec *segment, *end;
    size_t offset;
};

static void advance(struct unwritten *rest, size_t count) {
    rest->offset += count;
    for (; rest->segment < rest->end && rest->offset >= rest->segment->iov_len; rest->segment++)
        rest->offset -= rest->segment->iov_len;
}

static struct str first_segment(struct unwritten rest, size_t most) {
    return (struct str){(const char *)rest.segment->iov_base + rest.offset,
                        MIN(rest.segment->iov_len - rest.offset, most)};
}

/* As much as a record takes, copied only if it lies in several segments. Its length does not depend
 * on how the bytes are divided into segments, which OpenSSL needs when a write is repeated. */
static struct str next_record(struct unwritten rest, char scratch[RECORD_BYTES]) {
    struct str first = first_segment(rest, RECORD_BYTES);
    if (first.len == RECORD_BYTES || rest.segment + 1 == rest.end)
        return first;
    size_t length = 0;
    while (length < RECORD_BYTES && rest.segment < rest.end) {
        struct str part = first_segment(rest, RECORD_BYTES - length);
        memcpy(scratch + length, part.at, part.len);
        length += part.len;
        advance(&rest, part.len);
    }
    return (struct str){scratch, length};
}

ssize_t tls_write(struct tls *tls, const struct iovec *segments, size_t count) {
    if (unlikely(tls->failed))
        return STREAM_FAILED;
    /* A kernel that encrypts takes the segments as they are. */
    if (settings.ssl_kernel_tls && BIO_get_ktls_send(SSL_get_wbio(tls->ssl)))
        return socket_write(tls->fd, segments, count);
    ERR_clear_error();
    char scratch[RECORD_BYTES];
    struct unwritten rest = {segments, segments + count, 0};
    size_t total = 0;
    for (size_t written = 0; advance(&rest, written), rest.segment < rest.end; total += written) {
        struct str record = next_record(rest, scratch);
        if (!SSL_write_ex(tls->ssl, record.at, record.len, &written)) {
            ssize_t outcome = obstacle(tls, 0);
            if (outcome == 0 || outcome == STREAM_FAILED)
                return STREAM_FAILED;
            return total > 0 ? (ssize_t)total : outcome;
        }
    }
    return (ssize_t)total;
}
