#include "admin/auth.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "admin/cyrus.h"
#include "admin/password_file.h"
#include "base/log.h"
#include "base/settings.h"

static char host[HOST_NAME_MAX + 1];
static bool has_cyrus;

bool auth_required(void) {
    return settings.auth_enabled_ascii || settings.auth_enabled_sasl;
}

bool auth_start(void) {
    if (!settings.auth_enabled_sasl)
        return !settings.auth_file || password_file_open(settings.auth_file, PASSWORDS_PLAIN);
    gethostname(host, sizeof host - 1);
    const char *path = getenv("MEMCACHED_SASL_PWDB");
    if (path && !password_file_open(path, PASSWORDS_WITH_FIELDS))
        return false;
    has_cyrus = cyrus_start(host);
    return has_cyrus || password_file_has_users();
}

void auth_stop(void) {
    cyrus_stop();
    has_cyrus = false;
    password_file_close();
}

void auth_reload(void) {
    password_file_reload();
}

static bool count_attempt(struct cache_ctx *ctx, bool granted) {
    stat_inc(cache_stats(ctx), auth_cmds);
    stat_add(cache_stats(ctx), auth_errors, !granted);
    return granted;
}

bool auth_by_password(struct cache_ctx *ctx, struct str user, struct str password) {
    return count_attempt(ctx, password_file_match(user, password));
}

/* A file made for SASL names its users as user@host. */
static bool is_listed_with_realm(struct str user, struct str password) {
    struct buf name = {0};
    buf_put(&name, user);
    buf_printf(&name, "@%s", host);
    bool listed = !name.failed && password_file_match(buf_str(&name), password);
    buf_free(&name);
    return listed;
}

/* RFC 4616: whom to act as, the user and the password, with a NUL between them. All users may do
 * the same, so the first does not matter. */
static bool check_plain(struct str message) {
    str_cut(&message, '\0');
    struct str user = str_cut(&message, '\0');
    bool listed = password_file_match(user, message);
    if (settings.auth_enabled_sasl)
        listed |= is_listed_with_realm(user, message);
    return listed;
}

struct str auth_mechanisms(struct auth_exchange **exchange) {
    return password_file_has_users() ? STR("PLAIN") : cyrus_mechanisms(exchange);
}

enum auth_result auth_step(struct cache_ctx *ctx, struct auth_exchange **exchange,
                           const struct str *mechanism, struct str data, struct str *challenge) {
    enum auth_result result = AUTH_REFUSED;
    if (mechanism && str_is(*mechanism, "PLAIN") && check_plain(data))
        result = AUTH_GRANTED;
    else if (has_cyrus)
        result = cyrus_step(exchange, mechanism, data, challenge);
    if (result != AUTH_CONTINUE)
        count_attempt(ctx, result == AUTH_GRANTED);
    return result;
}

void auth_exchange_end(struct auth_exchange **exchange) {
    cyrus_exchange_end(exchange);
}
