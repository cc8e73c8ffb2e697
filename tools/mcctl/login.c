#include "tools/mcctl/login.h"

#include <errno.h>
#include <stdlib.h>

#include "tools/mcctl/binary.h"
#include "tools/mcctl/console.h"
#include "tools/mcctl/input.h"
#include "tools/mcctl/options.h"

#define AUTH_VARIABLE "MCCTL_AUTH"
#define MAX_FILE_BYTES (64 * KB)

static char *user; /* NULL if none was given */
static char *password;

/* Takes user:password from the first line of `text` that is not blank. */
static void set_credentials(struct str text, const char *origin) {
    struct str entry = next_typed_line(&text);
    user = string_of(str_trim(str_cut(&entry, ':')));
    password = string_of(str_trim(entry));
    if (!*user || !*password)
        die("%s must start with a line of user:password", origin);
}

void login_setup(void) {
    const char *variable = getenv(AUTH_VARIABLE);
    if (options.auth_file) {
        struct buf file = {0};
        if (!buf_read_file(&file, options.auth_file, MAX_FILE_BYTES))
            die("cannot read %s: %s", options.auth_file, strerror(errno));
        set_credentials(buf_str(&file), options.auth_file);
        buf_free(&file);
    } else if (variable && *variable) {
        set_credentials(str_of(variable), AUTH_VARIABLE);
    } else if (options.sasl) {
        die("--sasl needs --auth-file or " AUTH_VARIABLE);
    }
}

/* Logs in only if the server demands it. A login looks like a `set`, so a server that wants none
 * would store the password as an item. */
static void log_in_by_text(struct wire *wire) {
    struct str reply = wire_ask(wire, "version");
    if (wire->is_broken && user) { /* A server under -S waits for the rest of a binary header. */
        size_t length = strlen(wire->problem);
        snprintf(wire->problem + length, sizeof(wire->problem) - length,
                 " (a server that runs with -S needs --sasl)");
    }
    if (str_starts_with(reply, STR("VERSION ")))
        return;
    if (!str_eq(reply, STR("CLIENT_ERROR unauthenticated"))) {
        wire_fail(wire, "does not speak the memcached text protocol: %s", printable(reply));
    } else if (!user) {
        wire_fail(wire, "needs a login; give --auth-file or set " AUTH_VARIABLE);
    } else {
        reply = wire_ask(wire, "set auth 0 0 %zu\r\n%s %s", strlen(user) + 1 + strlen(password),
                         user, password);
        if (!str_eq(reply, STR("STORED")))
            wire_fail(wire, "refused the login: %s", printable(reply));
    }
}

/* PLAIN's message is a NUL, the user, a NUL and the password (RFC 4616). */
static void log_in_by_sasl(struct wire *wire) {
    struct buf message = {0};
    buf_printf(&message, "%c%s%c%s", '\0', user, '\0', password);
    struct packet reply = binary_ask(
        wire, OPCODE_SASL_AUTH, (struct packet){.key = STR("PLAIN"), .value = buf_str(&message)});
    if (reply.status != STATUS_OK)
        wire_fail(wire, "refused the login: %s", printable(reply.value));
    buf_free(&message);
}

void login_open(struct wire *wire, const struct server *server, enum wire_mode mode) {
    wire_connect(wire, server, mode);
    if (wire_failed(wire))
        return;
    if (options.sasl)
        log_in_by_sasl(wire);
    else
        log_in_by_text(wire);
}
