#include "service/systemd.h"

#include <systemd/sd-daemon.h>

#include "base/log.h"
#include "net/listen.h"

static bool adopt(int fd) {
    bool udp = sd_is_socket_inet(fd, AF_UNSPEC, SOCK_DGRAM, -1, 0) > 0;
    if (!udp && sd_is_socket(fd, AF_UNSPEC, SOCK_STREAM, true) <= 0)
        return log_failure("systemd passed a socket that is neither UDP nor a listening stream; "
                           "the socket unit needs Accept=no");
    if (udp && (settings.auth_enabled_sasl || settings.auth_file))
        return log_failure("systemd passed a UDP socket, but UDP has no login for -S or -Y");
    return listen_adopt(fd);
}

bool systemd_adopt_sockets(void) {
    int count = sd_listen_fds(false);
    if (count < 0)
        return log_failure("cannot take over systemd's sockets: %s", strerror(-count));
    for (int i = 0; i < count; i++) {
        if (!adopt(SD_LISTEN_FDS_START + i))
            return false;
    }
    return true;
}

bool systemd_ready(void) {
    int result = sd_notify(false, "READY=1");
    if (result < 0)
        log_line("cannot tell systemd that we are ready: %s", strerror(-result));
    return true;
}

void systemd_stopping(void) {
    sd_notify(false, "STOPPING=1");
}
