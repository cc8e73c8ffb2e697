/* detail.h: requests counted by the prefix of their key, for `stats detail`. From any thread. */
#pragma once

#include "base/grants.h"

void detail_enable(bool on);

/* The same for the word `on` or `off`. False for any other. */
bool detail_switch(struct str word);

/* Appends a line for each prefix whose keys `rights` may all read, in order, and END. */
void detail_dump(struct buf *out, const struct rights *rights);

/* Forgets every prefix. */
void detail_reset(void);
