/* thread.h: the workers, and the thread that does the cache's upkeep. */
#pragma once

#include "conn.h"

/* How many cache contexts they need, numbered from 0. */
unsigned threads_count(void);

/* Logs why it failed. Either way, threads_stop() undoes it. */
bool threads_start(void);

/* Closes every connection, and returns when the threads have ended. */
void threads_stop(void);

/* Gives the connection to the next worker in turn. From the main thread. */
void threads_hand_over(const struct arrival *arrival);

void threads_list_connections(connection_visitor *visit, void *context);
