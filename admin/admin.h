/* admin.h: sets up the administrative commands, once the cache is open and before it is loaded. */
#pragma once

#include <stdbool.h>

/* Logs why it failed. */
bool admin_start(void);
void admin_stop(void);
