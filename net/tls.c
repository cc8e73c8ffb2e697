#include "net/tls.h"

#include "base/log.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
bool tls_start(void) {
    return !settings.ssl_enabled || log_failure("-Z is not built yet");
}
void tls_stop(void) {}
bool tls_refresh(struct buf *why) {
    return false;
}
struct tls *tls_open(int fd, enum tls_mode mode, struct stats *stats) {
    return NULL;
}
void tls_close(struct tls *tls) {}
ssize_t tls_read(struct tls *tls, char *into, size_t room) {
    return STREAM_FAILED;
}
ssize_t tls_write(struct tls *tls, const struct iovec *runs, size_t count) {
    return STREAM_FAILED;
}
bool tls_has_buffered(const struct tls *tls) {
    return false;
}
