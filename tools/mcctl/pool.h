/* pool.h: asking all the servers of a list at once.
 *
 * Each server gets a thread, so any number of dead ones cost one timeout together. A server that
 * fails does not end the program: its connection keeps the problem, and pool_close() names it. */
#pragma once

#include "tools/mcctl/dump.h"

struct member {
    struct wire wire;
    void *result; /* the command's own record of this server, zeroed at first */
};

struct pool {
    const struct server_list *servers;
    struct member *members; /* in the order of the list */
    struct member *end;
};

/* Borrows `servers`, and connects to none of them yet. */
struct pool pool_new(const struct server_list *servers, size_t result_size);

/* Runs on a thread of its own, so it must print nothing, and change only its arguments. */
typedef void ask_fn(struct wire *wire, void *result);

/* Connects to the servers on the first call, and calls `ask`, if that is not NULL, for each that
 * has not failed. Returns when all have finished. */
void pool_ask(struct pool *pool, ask_fn *ask);

/* Has the next pool_ask() try the servers that have failed again. */
void pool_reconnect(struct pool *pool);

/* Returns whether to go on with this server's items. */
typedef bool item_fn(void *context, size_t server, const struct listed *item);

/* Visits the items whose keys start with `prefix`, which may be NULL, on the caller's thread. The
 * servers are listed in turn, so that only one list at a time takes up the temporary folder. */
void pool_list(struct pool *pool, const char *prefix, item_fn *visit, void *context);

/* The length of the longest name, for the first column of a table. */
int pool_name_width(const struct pool *pool);

/* Writes the JSON array "servers". Each entry has "server" and "ok", and then either "error" or
 * whatever `describe`, if that is not NULL, adds. */
void pool_write_json(const struct pool *pool, void (*describe)(const void *result));

/* Names each server that failed on stderr, and returns the exit status. */
int pool_close(struct pool *pool);
