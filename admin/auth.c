#include "admin/auth.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "admin/cyrus.h"
#include "admin/passwords.h"
#include "base/log.h"
#include "base/settings.h"

/* That of -Y or, under -S, of MEMCACHED_SASL_PWDB. If there is none, Cyrus decides. */
static const char *password_file;
static struct passwords passwords;
static pthread_mutex_t passwords_lock = PTHREAD_MUTEX_INITIALIZER;
static char host[HOST_NAME_MAX + 1];

bool auth_required(void) {
    return settings.auth_enabled_ascii || settings.auth_enabled_sasl;
}

static void replace_passwords(struct passwords fresh) {
    pthread_mutex_lock(&passwords_lock);
    passwords_free(&passwords);
    passwords = fresh;
    pthread_mutex_unlock(&passwords_lock);
}

static bool load_passwords(const char *consequence) {
    struct passwords fresh = {0};
    struct buf why = {0};
    bool loaded = passwords_load(&fresh, password_file, &why);
    if (loaded)
        replace_passwords(fresh);
    else
        log_line("%s: %.*s%s", password_file, (int)why.len, buf_str(&why).at, consequence);
    buf_free(&why);
    return loaded;
}

bool auth_start(void) {
    if (!auth_required())
        return true;
    gethostname(host, sizeof host - 1);
    password_file = settings.auth_file ? settings.auth_file : getenv("MEMCACHED_SASL_PWDB");
    return password_file ? load_passwords("") : cyrus_start(host);
}

void auth_stop(void) {
    cyrus_stop();
    replace_passwords((struct passwords){0});
    password_file = NULL;
}

void auth_reload(void) {
    if (password_file && load_passwords("; the old passwords stand"))
        log_line("%s: read again", password_file);
}

static bool count_attempt(struct cache_ctx *ctx, bool granted) {
    stat_inc(cache_stats(ctx), auth_cmds);
    stat_add(cache_stats(ctx), auth_errors, !granted);
    return granted;
}

static bool is_listed(struct str user, struct str password) {
    pthread_mutex_lock(&passwords_lock);
    bool listed = passwords_match(&passwords, user, password);
    pthread_mutex_unlock(&passwords_lock);
    return listed;
}

bool auth_by_password(struct cache_ctx *ctx, struct str user, struct str password) {
    return count_attempt(ctx, is_listed(user, password));
}

/* A file made for SASL names its users as user@host. */
static bool is_listed_with_realm(struct str user, struct str password) {
    struct buf name = {0};
    buf_put(&name, user);
    buf_printf(&name, "@%s", host);
    bool listed = !name.failed && is_listed(buf_str(&name), password);
    buf_free(&name);
    return listed;
}

/* RFC 4616: whom to act as, the user and the password, with a NUL between them. All users may do
 * the same, so the first does not matter. */
static bool check_plain(struct str message) {
    str_cut(&message, '\0');
    struct str user = str_cut(&message, '\0');
    bool listed = is_listed(user, message);
    if (settings.auth_enabled_sasl)
        listed |= is_listed_with_realm(user, message);
    return listed;
}

struct str auth_mechanisms(struct auth_exchange **exchange) {
    return password_file ? STR("PLAIN") : cyrus_mechanisms(exchange);
}

enum auth_result auth_step(struct cache_ctx *ctx, struct auth_exchange **exchange,
                           const struct str *mechanism, struct str data, struct str *challenge) {
    enum auth_result result = AUTH_REFUSED;
    if (!password_file)
        result = cyrus_step(exchange, mechanism, data, challenge);
    else if (mechanism && str_is(*mechanism, "PLAIN") && check_plain(data))
        result = AUTH_GRANTED;
    if (result != AUTH_CONTINUE)
        count_attempt(ctx, result == AUTH_GRANTED);
    return result;
}

void auth_exchange_end(struct auth_exchange **exchange) {
    cyrus_exchange_end(exchange);
}
