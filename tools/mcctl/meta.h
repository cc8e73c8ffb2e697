/* meta.h: requests and replies of the meta protocol. Requests are only queued on the connection, so
 * they can be pipelined: queue any number, then read their replies in the same order. */
#pragma once

#include "tools/mcctl/query.h"

#define NO_TTL 0
#define MAX_RELATIVE_TTL ((uint64_t)30 * 24 * 60 * 60)

struct item {
    bool exists;
    bool is_stale;  /* invalidated by `md I` */
    bool is_usable; /* exists, and is neither stale, a placeholder nor about to expire */
    bool has_won;   /* the server has told this reader to refresh it: see meta_return_win() */
    uint32_t flags;
    uint64_t ttl; /* seconds left, or NO_TTL */
    uint64_t cas;
    struct str value;
};

/* Whether the meta protocol can name this key. The functions below take no other. */
bool meta_can_address(struct str key);

/* Reading does not count as an access. The value lasts until the next read. On a connection that
 * has failed, no item exists. */
void meta_request_item(struct wire *wire, struct str key);
struct item meta_read_item(struct wire *wire);

/* The first reader of a stale item is told to refresh it, and the others to wait for that. When
 * mcctl was the first, this marks the item stale again, which passes the task to the next reader.
 * The reply is an outcome. */
void meta_return_win(struct wire *wire, struct str key, uint64_t cas);

/* A store is queued in two steps, between which the caller may add flags to wire->out. */
void meta_begin_store(struct wire *wire, struct str key, struct str value);
void meta_end_store(struct wire *wire, struct str value);

/* Adds a flag that takes a number, such as " T". */
void meta_put_flag(struct wire *wire, struct str flag, uint64_t number);

/* What to send for a TTL. The protocol takes a long one only as a date on the server's clock. */
uint64_t meta_expiry(uint64_t ttl, uint64_t server_time);

/* Deletes the item that has `cas`; if that is 0, any item. */
void meta_request_delete(struct wire *wire, struct str key, uint64_t cas);

enum outcome {
    OUTCOME_DONE,
    OUTCOME_DECLINED, /* the item is absent, present or changed, against the request's condition */
    OUTCOME_REFUSED,  /* too large, or no memory */
};

/* Reads the reply to a store or a delete. `reply`, if not NULL, gets its line. */
enum outcome meta_read_outcome(struct wire *wire, struct str *reply);
