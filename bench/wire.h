/* wire.h: requests in each protocol, each with the reply that a right server gives. */
#pragma once

#include "base/buf.h"

enum protocol { PROTOCOL_TEXT, PROTOCOL_META, PROTOCOL_BINARY, PROTOCOL_REDIS };

/* In an expected reply, stands for a byte that only the server knows, such as one of a CAS. */
#define ANY_BYTE '\xff'

/* What is sent at once, and what must come back. */
struct batch {
    enum protocol protocol;
    struct str key_stem;
    size_t ttl; /* of what is stored */
    struct buf request;
    struct buf reply; /* left empty unless `compared` */
    size_t reply_len;
    bool compared;
};

/* Empties the batch. Of one that is not `compared`, only the reply's length is worked out. */
void batch_reset(struct batch *batch, bool compared);

/* Whether `bytes` are right for that place in the reply. */
bool batch_matches(const struct batch *batch, size_t offset, struct str bytes);

/* The frame that starts a request and its reply over UDP. */
void add_udp_frame(struct batch *batch);

/* A get of several keys is one request in text, and a request for each in the other protocols. */
void begin_get(struct batch *batch);
void add_hit(struct batch *batch, uint32_t id, struct str value);
void end_get(struct batch *batch);
void add_set(struct batch *batch, uint32_t id, struct str value);

/* The rest are for the text protocol alone. A miss stands between begin_get() and end_get(). */
void add_miss(struct batch *batch, uint32_t id);
void add_append(struct batch *batch, uint32_t id, struct str value);
void add_cas(struct batch *batch, uint32_t id, struct str value, uint64_t cas);
void add_touch(struct batch *batch, uint32_t id);
void add_delete(struct batch *batch, uint32_t id);

/* For a key that was set to COUNTER_START, whose number of digits then never changes. */
#define COUNTER_START STR("1000000000000")
void add_incr(struct batch *batch, uint32_t id);
