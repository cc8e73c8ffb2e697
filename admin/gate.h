/* gate.h: the one check of what a user's grants allow, for every request of every protocol.
 *
 * Each row of a command table states the access that the command needs. A row that states none is
 * denied to everyone, so a new command cannot open a way around the grants by being forgotten.
 * proto.c asks the gate as it decodes a request, which is before a value has arrived. */
#pragma once

#include "base/grants.h"

enum access {
    ACCESS_UNSTATED,
    ACCESS_ANYONE, /* even before a login */
    ACCESS_LOGIN,
    ACCESS_REPORT, /* any grant; the command must leave out the keys that the user may not read */
    ACCESS_READ,   /* that role on the request's keys */
    ACCESS_WRITE,
    ACCESS_ADMIN, /* that role on the whole server */
};

/* What one request asks for. */
struct demand {
    enum access access;
    struct str key; /* or prefix */
    bool is_list;   /* `key` holds several, between spaces */
};

/* If it refuses a list, it narrows the demand to the first key at fault. */
bool gate_allows(const struct rights *rights, struct demand *demand);

/* Tells a client what it lacked. */
const char *gate_reason(enum access access);
