/* udp.h: requests in datagrams. Each worker has a socket of its own at every UDP address, and the
 * kernel deals the clients out among them, so a datagram wakes one worker. */
#pragma once

#include "worker.h"

/* Before the worker's thread starts, and after it has ended. Logs why it failed. */
bool udp_start(struct worker *worker);
void udp_stop(struct worker *worker);
