/* tuning.h: the original memcached's commands for tuning its internals.
 *
 * `slabs` and `lru` steer parts that this server does not have. Scripts still send them, so they
 * check their arguments and answer as the original does, but change nothing. `extstore` does change
 * the flash tier's options. */
#pragma once

#include "request.h"

request_handler tuning_slabs, tuning_lru, tuning_extstore;
