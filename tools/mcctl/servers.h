/* servers.h: the addresses of a pool, as the user wrote them. Clients hash that text. */
#pragma once

#include "base/str.h"

struct server {
    char *name;    /* the entry without its weight */
    char *host;    /* a name, an address without brackets, or the path of a Unix socket */
    unsigned port; /* 0 for a Unix socket */
    unsigned weight;
};

struct server_list {
    struct server *at;
    size_t count;
};

/* Reads host:port[:weight] entries between commas or line ends, or dies naming the bad one.
 * "@PATH" reads them from a file, where # starts a comment. The list is never freed. */
struct server_list servers_parse(const char *text);

/* The position of the server with that name, or -1. */
int servers_find(const struct server_list *list, const char *name);
