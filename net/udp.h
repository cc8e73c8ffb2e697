/* udp.h: requests in datagrams. Each worker serves every UDP listener. */
#pragma once

#include "worker.h"

/* Before the worker's thread starts, and after it has ended. Logs why it failed. */
bool udp_start(struct worker *worker);
void udp_stop(struct worker *worker);
