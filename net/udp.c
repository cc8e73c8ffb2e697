#include "net/udp.h"

#include "base/log.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
bool udp_start(struct worker *worker) {
    return settings.udpport == 0 || log_failure("-U is not built yet");
}
void udp_stop(struct worker *worker) {}
