#include "net/endpoint.h"

#include <sys/stat.h>
#include <sys/un.h>

#include "net/address.h"

#define LOOPBACK "127.0.0.1,[::1]"

static bool refuse(struct buf *why, const char *reason) {
    buf_put(why, str_of(reason));
    return false;
}

struct str endpoint_list(const struct settings *values) {
    return str_of(values->inter ? values->inter : LOOPBACK);
}

struct str endpoint_cut(struct str *list) {
    struct str entry = {list->at, 0};
    while (entry.len == 0 && list->len > 0) {
        size_t length = strcspn(list->at, ",;"); /* the list ends in a NUL */
        entry = str_trim((struct str){list->at, length});
        *list = str_skip(*list, MIN(length + 1, list->len));
    }
    return entry;
}

static bool take_prefix(struct str *entry, const char *prefix) {
    bool found = str_starts_with(*entry, str_of(prefix));
    if (found)
        *entry = str_skip(*entry, strlen(prefix));
    return found;
}

/* A tag, written tag[NAME]: or tag_NAME_:, means something only to the original's proxy. */
static void skip_tag(struct str *entry) {
    struct str rest = *entry;
    struct str tag = str_cut(&rest, ':');
    bool in_underscores = str_starts_with(tag, STR("tag_")) && tag.at[tag.len - 1] == '_';
    if (in_underscores || str_starts_with(tag, STR("tag[")))
        *entry = rest;
}

bool endpoint_parse(const struct settings *values, struct str entry, struct endpoint *endpoint,
                    struct buf *why) {
    static const char *const tls_prefixes[] = {
        [TLS_OFF] = "notls:", [TLS_BASIC] = "btls:", [TLS_MUTUAL] = "mtls:"};
    endpoint->tls = values->ssl_enabled ? TLS_ON : TLS_OFF;
    endpoint->protocol = (enum protocol_choice)values->binding_protocol;
    for (enum tls_mode mode = TLS_OFF; mode <= TLS_MUTUAL; mode++) {
        if (mode != TLS_ON && take_prefix(&entry, tls_prefixes[mode])) {
            if (!values->ssl_enabled)
                return refuse(why, "the prefix needs -Z");
            endpoint->tls = mode;
        }
    }
    if (take_prefix(&entry, "proto[ascii]:"))
        endpoint->protocol = PROTOCOL_ASCII;
    else if (take_prefix(&entry, "proto[binary]:"))
        endpoint->protocol = PROTOCOL_BINARY;
    else if (take_prefix(&entry, "proto[negotiating]:") || take_prefix(&entry, "proto[auto]:"))
        endpoint->protocol = PROTOCOL_AUTO;
    else if (take_prefix(&entry, "proto["))
        return refuse(why, "that protocol is not supported");
    skip_tag(&entry);
    endpoint->address = entry;
    return address_check(entry, why);
}

enum certificate_demand endpoint_certificate_demand(const struct settings *values,
                                                    enum tls_mode mode) {
    if (mode == TLS_ON) /* 3 differs from 2 only on renegotiation, which is never allowed */
        return (enum certificate_demand)MIN(values->ssl_verify_mode, CERTIFICATE_REQUIRED);
    return mode == TLS_MUTUAL ? CERTIFICATE_REQUIRED : CERTIFICATE_IGNORED;
}

/* Only TCP has TLS. UDP must not become a way around client certificates. */
bool endpoint_check_tls(const struct settings *values, enum tls_mode mode, enum transport transport,
                        struct buf *why) {
    if (endpoint_certificate_demand(values, mode) != CERTIFICATE_REQUIRED)
        return true;
    if (transport == TRANSPORT_UDP)
        return refuse(why, "-U cannot require client certificates, since UDP has no TLS");
    if (transport == TRANSPORT_TCP && !values->ssl_ca_cert)
        return refuse(why, "requires client certificates, which needs -o ssl_ca_cert=PATH");
    return true;
}

static bool can_resolve(struct str address, struct buf *why) {
    struct addrinfo *found = address_resolve(address, 0, SOCK_STREAM, why);
    if (found)
        freeaddrinfo(found);
    return found != NULL;
}

static bool check_entry(const struct settings *next, struct str entry, struct buf *why) {
    /* A reload must not wait for a name server, so names in use are not looked up again. */
    bool in_use = settings.inter && strcmp(settings.inter, endpoint_list(next).at) == 0;
    struct endpoint endpoint;
    return endpoint_parse(next, entry, &endpoint, why) &&
           (in_use || can_resolve(endpoint.address, why)) &&
           (next->tcpport == 0 || endpoint_check_tls(next, endpoint.tls, TRANSPORT_TCP, why)) &&
           (next->udpport == 0 || endpoint_check_tls(next, endpoint.tls, TRANSPORT_UDP, why));
}

static bool check_entries(const struct settings *next, struct buf *why) {
    struct str list = endpoint_list(next);
    struct str entry = endpoint_cut(&list);
    if (entry.len == 0)
        return refuse(why, "-l names no address");
    for (size_t mark = why->len; entry.len > 0; entry = endpoint_cut(&list)) {
        buf_printf(why, "-l %.*s: ", (int)entry.len, entry.at);
        if (!check_entry(next, entry, why))
            return false;
        why->len = mark;
    }
    return true;
}

static bool check_path(const char *path, struct buf *why) {
    struct stat file;
    if (strlen(path) >= sizeof(struct sockaddr_un){0}.sun_path)
        buf_printf(why, "-s %s: the path is too long for a socket", path);
    else if (lstat(path, &file) == 0 && !S_ISSOCK(file.st_mode))
        buf_printf(why, "-s %s: that exists, and is not a socket", path);
    else
        return true;
    return false;
}

bool endpoint_check_all(const struct settings *next, struct buf *why) {
    if (next->domain_socket)
        return check_path(next->domain_socket, why);
    return (next->tcpport == 0 && next->udpport == 0) || check_entries(next, why);
}
