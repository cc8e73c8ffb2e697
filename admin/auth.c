#include "admin/auth.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "admin/audit.h"
#include "admin/cyrus.h"
#include "admin/offload.h"
#include "admin/password_file.h"
#include "base/log.h"

/* A step of Cyrus's, as a task. It owns all that it uses, since it may outlive its session. */
struct cyrus_task {
    struct offload_task task;
    struct cyrus_exchange *exchange;
    struct cyrus_step step;
    char input[]; /* the data and the mechanism, each with a NUL behind it */
};

/* What a session has from its first attempt to log in. */
struct login {
    /* The user's name; under -S, followed by this host's realm unless it names another. */
    struct buf name;
    size_t user_length;       /* of `name` without that realm */
    unsigned generation;      /* of the grants that the session's rights are from */
    struct cyrus_task *cyrus; /* the step that is under way, or that sent a challenge */
    bool awaits_cyrus;
};

static char realm[1 + HOST_NAME_MAX + 1]; /* "@host" under -S, and otherwise empty */
static bool has_cyrus;

/* Starting and stopping */

bool auth_required(void) {
    return settings.auth_enabled_ascii || settings.auth_enabled_sasl;
}

static const char *password_path(const struct settings *values) {
    return values->auth_enabled_sasl ? getenv("MEMCACHED_SASL_PWDB") : values->auth_file;
}

static enum password_format password_format(const struct settings *values) {
    return values->auth_enabled_sasl ? PASSWORDS_WITH_FIELDS : PASSWORDS_PLAIN;
}

bool auth_check(const struct settings *next, struct buf *why) {
    if (next->grants && !next->auth_file && !next->auth_enabled_sasl) {
        buf_put(why, STR("--grant: users are known only by their login, so it needs -Y or -S"));
        return false;
    }
    const char *path = password_path(next);
    return grants_check(next->grants, why) &&
           (!path || password_file_check(path, password_format(next), why));
}

static bool install_grants(void) {
    struct buf why = {0};
    bool installed = grants_install(settings.grants, &why);
    if (!installed)
        log_cause("cannot put the grants in force", &why);
    return installed;
}

static bool start_sasl(void) {
    realm[0] = '@';
    gethostname(realm + 1, sizeof realm - 2);
    struct buf why = {0};
    has_cyrus = cyrus_start(realm + 1, &why);
    bool usable = has_cyrus || password_file_has_users();
    if (!usable)
        log_cause("-S", &why);
    buf_free(&why);
    return usable;
}

bool auth_start(void) {
    const char *path = password_path(&settings);
    return install_grants() && (!path || password_file_open(path, password_format(&settings))) &&
           (!settings.auth_enabled_sasl || start_sasl());
}

void auth_stop(void) {
    if (offload_is_idle()) /* a check that hangs must not hold up the exit */
        cyrus_stop();
    password_file_close();
    grants_forget();
}

void auth_apply(void) {
    install_grants();
    password_file_reload();
}

/* Users and their rights */

struct str auth_user(const struct session *session) {
    const struct login *login = session->login;
    return login ? (struct str){buf_str(&login->name).at, login->user_length} : STR("");
}

static void name_user(struct login *login, struct str user) {
    struct str own_realm = settings.auth_enabled_sasl ? str_of(realm) : STR("");
    if (user.len > own_realm.len && str_eq(str_skip(user, user.len - own_realm.len), own_realm))
        user.len -= own_realm.len;
    buf_free(&login->name);
    buf_put(&login->name, user);
    login->user_length = login->name.len;
    if (!memchr(user.at, '@', user.len))
        buf_put(&login->name, own_realm);
}

const struct rights *auth_rights(const struct session *session) {
    if (!session->login)
        return NULL;
    const struct rights *rights = grants_of(auth_user(session));
    return rights_best_role(rights) > ROLE_NONE ? rights
                                                : grants_of(buf_str(&session->login->name));
}

/* The generation is read first, so that a reload in between is noticed the next time. */
static void take_rights(struct session *session) {
    session->login->generation = grants_generation();
    session->rights = auth_rights(session);
}

void auth_refresh(struct session *session) {
    if (session->login->generation != grants_generation())
        take_rights(session);
}

/* Attempts */

static void drop_cyrus_task(struct login *login) {
    if (login->cyrus)
        offload_release(&login->cyrus->task);
    login->cyrus = NULL;
}

void auth_end(struct login **login) {
    if (!*login)
        return;
    drop_cyrus_task(*login);
    buf_free(&(*login)->name);
    free(*login);
    *login = NULL;
}

/* Ends any earlier login. False if there is no memory for another. */
static bool begin_attempt(struct session *session) {
    session->logged_in = false;
    session_end_turn(session); /* the requests behind this one were decoded for the last user */
    if (!session->login)
        session->login = calloc(1, sizeof *session->login);
    return session->login != NULL;
}

static enum auth_result end_attempt(struct session *session, bool granted) {
    drop_cyrus_task(session->login);
    session->logged_in = granted && !session->login->name.failed;
    stat_inc(cache_stats(session->ctx), auth_cmds);
    if (!session->logged_in) {
        stat_inc(cache_stats(session->ctx), auth_errors);
        audit(AUDIT_LOGIN, session, "login failed");
        return AUTH_REFUSED;
    }
    take_rights(session);
    return AUTH_GRANTED;
}

/* A file made for SASL may name a user with or without the realm. */
static bool is_in_file(struct session *session, struct str user, struct str password) {
    name_user(session->login, user);
    bool with_realm = password_file_match(buf_str(&session->login->name), password);
    return password_file_match(auth_user(session), password) || with_realm;
}

bool auth_by_password(struct session *session, struct str user, struct str password) {
    return begin_attempt(session) &&
           end_attempt(session, is_in_file(session, user, password)) == AUTH_GRANTED;
}

/* SASL */

struct str auth_mechanisms(void) {
    return has_cyrus && !password_file_has_users() ? cyrus_mechanisms() : STR("PLAIN");
}

static void run_cyrus_task(struct offload_task *task) {
    struct cyrus_task *own = (struct cyrus_task *)task;
    cyrus_step(&own->exchange, &own->step);
}

static void free_cyrus_task(struct offload_task *task) {
    struct cyrus_task *own = (struct cyrus_task *)task;
    cyrus_exchange_end(&own->exchange);
    buf_free(&own->step.output);
    free(own);
}

/* The new step takes the exchange over from the one before it. */
static bool submit_to_cyrus(struct session *session, const struct str *mechanism, struct str data) {
    struct login *login = session->login;
    struct str name = mechanism ? *mechanism : STR("");
    struct cyrus_task *next = calloc(1, sizeof *next + data.len + 1 + name.len + 1);
    if (!next)
        return false;
    char *name_copy = str_copy(next->input, data) + 1;
    str_copy(name_copy, name);
    next->task = (struct offload_task){.run = run_cyrus_task, .free = free_cyrus_task};
    next->step = (struct cyrus_step){.mechanism = mechanism ? name_copy : NULL,
                                     .data = {next->input, data.len},
                                     .result = AUTH_REFUSED};
    if (login->cyrus) {
        next->exchange = login->cyrus->exchange;
        login->cyrus->exchange = NULL;
    }
    drop_cyrus_task(login);
    login->cyrus = next;
    login->awaits_cyrus = true;
    offload_submit(&next->task, session->client.waker);
    return true;
}

static enum auth_result collect_from_cyrus(struct session *session, struct str *challenge) {
    struct login *login = session->login;
    if (!offload_is_done(&login->cyrus->task)) {
        session->client.wait.reason = WAIT_LOGIN;
        return AUTH_WAIT;
    }
    login->awaits_cyrus = false;
    const struct cyrus_step *step = &login->cyrus->step;
    if (step->result == AUTH_CONTINUE) {
        *challenge = buf_str(&step->output);
        return AUTH_CONTINUE;
    }
    if (step->output.len > 0)
        name_user(login, buf_str(&step->output));
    return end_attempt(session, step->result == AUTH_GRANTED && step->output.len > 0);
}

/* RFC 4616: whom to act as, the user and the password, with a NUL between them. A user always acts
 * as that same user, so the first is passed over. */
static bool is_plain_in_file(struct session *session, struct str message) {
    str_cut(&message, '\0');
    struct str user = str_cut(&message, '\0');
    /* A client that sends nothing but a password must not get it logged as its name. */
    return message.len > 0 && is_in_file(session, user, message);
}

enum auth_result auth_step(struct session *session, const struct str *mechanism, struct str data,
                           struct str *challenge) {
    if (!begin_attempt(session))
        return AUTH_REFUSED;
    if (!session->login->awaits_cyrus) {
        name_user(session->login, STR(""));
        bool listed = mechanism && str_is(*mechanism, "PLAIN") && is_plain_in_file(session, data);
        if (listed || !has_cyrus || !submit_to_cyrus(session, mechanism, data))
            return end_attempt(session, listed);
    }
    return collect_from_cyrus(session, challenge);
}
