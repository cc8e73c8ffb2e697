#include "admin/gate.h"

static bool has_role_on_keys(const struct rights *rights, struct demand *demand, enum role role) {
    if (!demand->is_list)
        return rights_role(rights, demand->key) >= role;
    struct str rest = demand->key;
    for (struct str key; (key = str_token(&rest)).len > 0;) {
        if (rights_role(rights, key) < role) {
            demand->key = key;
            return false;
        }
    }
    return true;
}

bool gate_allows(const struct rights *rights, struct demand *demand) {
    switch (demand->access) {
    case ACCESS_ANYONE:
    case ACCESS_LOGIN:
        return true;
    case ACCESS_REPORT:
        return rights_best_role(rights) >= ROLE_READ;
    case ACCESS_READ:
        return has_role_on_keys(rights, demand, ROLE_READ);
    case ACCESS_WRITE:
        return has_role_on_keys(rights, demand, ROLE_WRITE);
    case ACCESS_ADMIN:
        return rights_role(rights, STR("")) >= ROLE_ADMIN;
    case ACCESS_UNSTATED:
        break;
    }
    return false;
}

const char *gate_reason(enum access access) {
    switch (access) {
    case ACCESS_REPORT:
        return "access denied: this user has no grant";
    case ACCESS_READ:
        return "access denied: needs the read role on this key";
    case ACCESS_WRITE:
        return "access denied: needs the write role on this key";
    case ACCESS_ADMIN:
        return "access denied: needs the admin role on the whole server";
    default:
        return "access denied: no role allows this command";
    }
}
