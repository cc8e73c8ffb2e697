#include "admin/cyrus.h"

#include <libgen.h>
#include <pthread.h>
#include <sasl/sasl.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/buf.h"
#include "base/log.h"
#include "base/settings.h"

/* Names the configuration file, memcached.conf, and the service that saslpasswd2 -a is given. */
#define APPLICATION "memcached"

static const char *realm; /* NULL until the library is ready */
static struct buf mechanisms;

/* A `struct cyrus_exchange` is the library's own connection, under a name that hides it. */
static sasl_conn_t *conn_of(struct cyrus_exchange *exchange) {
    return (sasl_conn_t *)exchange;
}

/* The library and its plug-ins guard what they share with locks that the program supplies. */

static void *new_mutex(void) {
    pthread_mutex_t *mutex = malloc(sizeof(pthread_mutex_t));
    if (mutex)
        pthread_mutex_init(mutex, NULL);
    return mutex;
}

static int lock_mutex(void *mutex) {
    return pthread_mutex_lock(mutex) == 0 ? SASL_OK : SASL_FAIL;
}

static int unlock_mutex(void *mutex) {
    return pthread_mutex_unlock(mutex) == 0 ? SASL_OK : SASL_FAIL;
}

static int on_log(void *context, int level, const char *message) {
    (void)context;
    if (level <= SASL_LOG_WARN && settings.verbosity >= LOG_ERRORS)
        log_bytes(str_of(message), "SASL:");
    return SASL_OK;
}

/* Cyrus takes SASL_CONF_PATH for a folder, and container images often give it the file. */
static void find_configuration(void) {
    const char *path = getenv("SASL_CONF_PATH");
    struct stat file;
    char *copy = path && stat(path, &file) == 0 && S_ISREG(file.st_mode) ? strdup(path) : NULL;
    if (copy)
        sasl_set_path(SASL_PATH_TYPE_CONFIG, dirname(copy));
    free(copy);
}

void cyrus_exchange_end(struct cyrus_exchange **exchange) {
    sasl_conn_t *conn = conn_of(*exchange);
    if (conn)
        sasl_dispose(&conn);
    *exchange = NULL;
}

/* NULL if that fails. */
static struct cyrus_exchange *begin_exchange(void) {
    /* Cyrus would let anyone in as ANONYMOUS, and agree to encryption that the protocol lacks. */
    static const sasl_security_properties_t demands = {.max_ssf = 0,
                                                       .security_flags = SASL_SEC_NOANONYMOUS};
    sasl_conn_t *conn = NULL;
    if (sasl_server_new(APPLICATION, realm, realm, NULL, NULL, NULL, 0, &conn) == SASL_OK &&
        sasl_setprop(conn, SASL_SEC_PROPS, &demands) != SASL_OK)
        sasl_dispose(&conn);
    return (struct cyrus_exchange *)conn;
}

static void list_mechanisms(void) {
    struct cyrus_exchange *trial = begin_exchange();
    const char *names;
    if (trial && sasl_listmech(conn_of(trial), NULL, "", " ", "", &names, NULL, NULL) == SASL_OK)
        buf_put(&mechanisms, str_of(names));
    cyrus_exchange_end(&trial);
}

bool cyrus_start(const char *host, struct buf *why) {
    static const sasl_callback_t callbacks[] = {
        {SASL_CB_LOG, (int (*)(void))(void (*)(void))on_log, NULL}, {SASL_CB_LIST_END, NULL, NULL}};
    sasl_set_mutex(new_mutex, lock_mutex, unlock_mutex, free);
    find_configuration();
    int result = sasl_server_init(callbacks, APPLICATION);
    if (result != SASL_OK) {
        buf_printf(why, "cannot start SASL: %s", sasl_errstring(result, NULL, NULL));
        return false;
    }
    realm = host;
    list_mechanisms();
    if (mechanisms.len == 0)
        buf_put(why, STR("SASL has no mechanism to offer; check mech_list in " APPLICATION
                         ".conf, and that its plug-ins are installed"));
    return mechanisms.len > 0;
}

void cyrus_stop(void) {
    if (realm)
        sasl_server_done();
    realm = NULL;
    buf_free(&mechanisms);
}

struct str cyrus_mechanisms(void) {
    return buf_str(&mechanisms);
}

static enum auth_result converse(sasl_conn_t *conn, struct cyrus_step *step) {
    const char *data = step->data.at;
    unsigned length = (unsigned)step->data.len;
    const char *out = NULL;
    unsigned size = 0;
    int result = step->mechanism ? sasl_server_start(conn, step->mechanism, length ? data : NULL,
                                                     length, &out, &size)
                                 : sasl_server_step(conn, data, length, &out, &size);
    if (result == SASL_CONTINUE) {
        buf_put(&step->output, (struct str){out, size});
        return AUTH_CONTINUE;
    }
    /* Whose password it was, and not whom the client asked to act as. */
    const void *user = NULL;
    if (sasl_getprop(conn, SASL_AUTHUSER, &user) == SASL_OK)
        buf_put(&step->output, str_of(user));
    return result == SASL_OK ? AUTH_GRANTED : AUTH_REFUSED;
}

void cyrus_step(struct cyrus_exchange **exchange, struct cyrus_step *step) {
    if (step->mechanism) {
        cyrus_exchange_end(exchange);
        *exchange = begin_exchange();
    }
    step->result = *exchange ? converse(conn_of(*exchange), step) : AUTH_REFUSED;
    if (step->result != AUTH_CONTINUE)
        cyrus_exchange_end(exchange);
}
