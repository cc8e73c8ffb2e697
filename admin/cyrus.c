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

struct auth_exchange {
    sasl_conn_t *conn;
    bool awaits_step;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const char *realm; /* NULL until the library is ready */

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

bool cyrus_start(const char *host) {
    static const sasl_callback_t callbacks[] = {
        {SASL_CB_LOG, (int (*)(void))(void (*)(void))on_log, NULL}, {SASL_CB_LIST_END, NULL, NULL}};
    find_configuration();
    int result = sasl_server_init(callbacks, APPLICATION);
    if (result != SASL_OK)
        return log_failure("-S: cannot start SASL: %s", sasl_errstring(result, NULL, NULL));
    realm = host;
    struct auth_exchange *trial = NULL;
    bool usable = cyrus_mechanisms(&trial).len > 0;
    cyrus_exchange_end(&trial);
    return usable ||
           log_failure("-S: SASL has no mechanism to offer; check mech_list in " APPLICATION
                       ".conf, and that its plug-ins are installed");
}

void cyrus_stop(void) {
    if (realm)
        sasl_server_done();
    realm = NULL;
}

void cyrus_exchange_end(struct auth_exchange **exchange) {
    if (!*exchange)
        return;
    pthread_mutex_lock(&lock);
    sasl_dispose(&(*exchange)->conn);
    pthread_mutex_unlock(&lock);
    free(*exchange);
    *exchange = NULL;
}

static bool begin_exchange(struct auth_exchange **exchange) {
    /* Cyrus would let anyone in as ANONYMOUS, and agree to encryption that the protocol lacks. */
    static const sasl_security_properties_t demands = {.max_ssf = 0,
                                                       .security_flags = SASL_SEC_NOANONYMOUS};
    cyrus_exchange_end(exchange);
    *exchange = calloc(1, sizeof **exchange);
    if (!*exchange)
        return false;
    sasl_conn_t **conn = &(*exchange)->conn;
    pthread_mutex_lock(&lock);
    bool begun = sasl_server_new(APPLICATION, realm, realm, NULL, NULL, NULL, 0, conn) == SASL_OK &&
                 sasl_setprop(*conn, SASL_SEC_PROPS, &demands) == SASL_OK;
    pthread_mutex_unlock(&lock);
    return begun;
}

struct str cyrus_mechanisms(struct auth_exchange **exchange) {
    if (!begin_exchange(exchange))
        return STR("");
    const char *names;
    pthread_mutex_lock(&lock);
    int result = sasl_listmech((*exchange)->conn, NULL, "", " ", "", &names, NULL, NULL);
    pthread_mutex_unlock(&lock);
    return result == SASL_OK ? str_of(names) : STR("");
}

/* Cyrus wants a NUL after the mechanism and after the data. */
static int converse(sasl_conn_t *conn, const struct str *mechanism, struct str data,
                    struct str *challenge) {
    struct buf copy = {0};
    buf_put(&copy, data);
    buf_put(&copy, STR("\0"));
    buf_put(&copy, mechanism ? *mechanism : STR(""));
    buf_put(&copy, STR("\0"));
    const char *out = NULL;
    unsigned size = 0;
    int result = SASL_NOMEM;
    pthread_mutex_lock(&lock);
    if (!copy.failed && mechanism)
        result = sasl_server_start(conn, copy.data + data.len + 1, data.len > 0 ? copy.data : NULL,
                                   (unsigned)data.len, &out, &size);
    else if (!copy.failed)
        result = sasl_server_step(conn, copy.data, (unsigned)data.len, &out, &size);
    pthread_mutex_unlock(&lock);
    buf_free(&copy);
    *challenge = result == SASL_CONTINUE && out ? (struct str){out, size} : STR("");
    return result;
}

enum auth_result cyrus_step(struct auth_exchange **exchange, const struct str *mechanism,
                            struct str data, struct str *challenge) {
    bool ready = mechanism ? begin_exchange(exchange) : *exchange && (*exchange)->awaits_step;
    int result = ready ? converse((*exchange)->conn, mechanism, data, challenge) : SASL_FAIL;
    if (result == SASL_CONTINUE) {
        (*exchange)->awaits_step = true;
        return AUTH_CONTINUE;
    }
    cyrus_exchange_end(exchange);
    return result == SASL_OK ? AUTH_GRANTED : AUTH_REFUSED;
}
