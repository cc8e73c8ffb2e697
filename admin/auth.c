#include "admin/auth.h"

#include "base/log.h"
#include "base/settings.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
bool auth_start(void) {
    return !auth_required() || log_failure("login is not built yet");
}
void auth_stop(void) {}
void auth_reload(void) {}
bool auth_required(void) {
    return settings.auth_enabled_ascii || settings.auth_enabled_sasl;
}
bool auth_by_password(struct cache_ctx *ctx, struct str user, struct str password) {
    return false;
}
struct str auth_mechanisms(struct auth_exchange **exchange) {
    return STR("");
}
enum auth_result auth_step(struct cache_ctx *ctx, struct auth_exchange **exchange,
                           const struct str *mechanism, struct str data, struct str *challenge) {
    return AUTH_REFUSED;
}
void auth_exchange_end(struct auth_exchange **exchange) {}
