/* quickslab's daemon: reads the settings, starts the modules, accepts connections until a signal
 * comes, and stops them in the reverse order. doc/architecture.md follows a request from here. */
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <sysexits.h>
#include <unistd.h>

#include "admin/admin.h"
#include "admin/audit.h"
#include "admin/auth.h"
#include "base/log.h"
#include "net/accept.h"
#include "net/http.h"
#include "net/tls.h"
#include "service/footprint.h"
#include "service/long_task.h"
#include "service/process.h"
#include "service/reload.h"
#include "service/sandbox.h"
#include "service/systemd.h"
#include "thread.h"

static const int handled_signals[] = {SIGINT, SIGTERM, SIGUSR1, SIGHUP};

static struct event_base *base;
static struct event *signal_events[COUNT_OF(handled_signals)];
static struct cache_ctx *main_ctx;
static bool socket_activated;
static bool loaded;
static bool saved = true;

/* A signal is only noted here, since it may come while the cache is being loaded or saved. */
static bool stop_wanted;
static bool reload_wanted;
static _Atomic bool stop_commanded;

static void on_signal(int number, short what, void *context) {
    (void)what, (void)context;
    if (number == SIGHUP) {
        reload_wanted = true;
    } else {
        if (!stop_commanded) /* the command has its own audit line */
            audit(AUDIT_SHUTDOWN, NULL, "shutdown signal=\"%s\"", strsignal(number));
        stop_wanted = true;
    }
    event_base_loopbreak(base);
}

static bool start_events(void) {
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    base = event_base_new();
    for (size_t i = 0; i < COUNT_OF(handled_signals); i++) {
        signal_events[i] = base ? evsignal_new(base, handled_signals[i], on_signal, NULL) : NULL;
        if (!signal_events[i] || event_add(signal_events[i], NULL) != 0)
            return log_failure("cannot set up the event loop: %m");
    }
    return true;
}

static void stop_events(void) {
    for (size_t i = 0; i < COUNT_OF(handled_signals) && signal_events[i]; i++)
        event_free(signal_events[i]);
    if (base)
        event_base_free(base);
}

static bool bind_sockets(void) {
    if (!systemd_adopt_sockets())
        return false;
    socket_activated = listeners != NULL;
    return socket_activated || listen_bind();
}

static bool open_cache(void) {
    if (!cache_open(threads_count() + 1))
        return log_failure("cannot reserve %" PRId64 " MB for the cache: %m",
                           settings.maxbytes >> 20);
    main_ctx = cache_context(threads_count());
    return true;
}

static void close_cache(void) {
    if (main_ctx)
        cache_close();
}

static bool load_file(void) {
    return cache_load(main_ctx, settings.memory_file);
}

static bool save_file(void) {
    return cache_save(main_ctx, settings.memory_file);
}

/* Both can take minutes, and /healthz must answer meanwhile. */
static bool load_cache(void) {
    loaded = settings.memory_file && long_task_run(base, load_file);
    return loaded || !settings.memory_file;
}

static void save_cache(void) {
    if (loaded)
        saved = long_task_run(base, save_file);
}

static bool start_metrics(void) {
    return http_start(base);
}

static bool start_accepting(void) {
    return accept_start(base, main_ctx);
}

static bool log_start(void) {
    struct buf line = {0};
    for (const struct listener *listener = listeners; listener; listener = listener->next)
        buf_printf(&line, " %s", listener->name.data);
    bool by_default = !socket_activated && !settings.inter && !settings.domain_socket;
    log_line(PACKAGE_STRING " listens on%s with %" PRId64 " MB and %" PRId64 " threads%s",
             listeners ? buf_str(&line).at : " nothing", settings.maxbytes >> 20,
             settings.num_threads,
             by_default ? "; loopback only, -l 0.0.0.0 opens it to other machines" : "");
    buf_free(&line);
    return true;
}

/* A module that fails to start is stopped too, and undoes as much as it had done. */
static const struct module {
    bool (*start)(void);
    void (*stop)(void);
} modules[] = {
    {footprint_share_heaps, NULL},
    {process_detach, NULL},
    {start_events, stop_events},
    {NULL, process_withdraw}, /* the pid file stays until a successor can start */
    {process_set_limits, NULL},
    {tls_start, tls_stop}, /* the key may be for root's eyes only */
    {process_drop_root, NULL},
    {auth_start, auth_stop},
    {bind_sockets, listen_close},
    {open_cache, close_cache},
    {process_lock_memory, NULL},
    {admin_start, admin_stop},
    {start_metrics, http_stop},
    {cache_open_flash, NULL}, /* late, as a start that fails after this loses what is on flash */
    {load_cache, save_cache},
    {listen_open, listen_close}, /* so that clients are refused during the save too */
    {log_start_writer, log_stop_writer},
    {threads_start, threads_stop},
    {start_accepting, accept_stop},
    {process_redirect_log, NULL},
    {log_start, NULL},
    {process_announce, NULL},
    {sandbox_enter, NULL},
    {process_release_parent, NULL},
    {systemd_ready, systemd_stopping},
};

static void list_connections(connection_visitor *visit, void *context) {
    for (const struct listener *listener = listeners; listener; listener = listener->next)
        visit(context, &(struct connection_info){.id = listener->fd,
                                                 .address = listener->name.data,
                                                 .state = "conn_listening"});
    threads_list_connections(visit, context);
}

static void request_stop(void) {
    stop_commanded = true;
    kill(getpid(), SIGTERM);
}

static bool run_until_stopped(void) {
    bool well = true;
    http_set_ready(true);
    while (well && !stop_wanted) {
        if (reload_wanted) {
            reload_wanted = false;
            reload();
        }
        well = event_base_dispatch(base) == 0;
    }
    http_set_ready(false);
    return well;
}

static int serve(void) {
    daemon_services = (struct daemon_services){
        .list_connections = list_connections,
        .refresh_certs = tls_refresh,
        .describe_peer = address_show,
        .stop = request_stop,
        .buffer_bytes = budget_used,
        .is_accepting = accept_is_on,
        .event_library_version = event_get_version(),
    };
    size_t started = 0;
    bool well = true;
    for (; well && started < COUNT_OF(modules); started++)
        well = !modules[started].start || modules[started].start();
    well = well && run_until_stopped();
    while (started-- > 0) {
        if (modules[started].stop)
            modules[started].stop();
    }
    return well && saved ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* The options have passed as the user who started us. A real start opens most files only after
 * giving up root, so they are checked again as the user of -u. */
static int check_only(void) {
    bool well = process_set_limits() && tls_start() && (!settings.user || process_drop_root()) &&
                reload_check() && (!settings.memory_file || cache_can_load(settings.memory_file));
    tls_stop();
    if (well)
        log_line("the options are valid");
    return well ? EXIT_SUCCESS : EX_USAGE;
}

int main(int argc, char **argv) {
    enum cmdline_result result = reload_start(argc, argv);
    int status = result == CMDLINE_PRINT ? EXIT_SUCCESS : EX_USAGE;
    if (result == CMDLINE_RUN)
        status = settings.check_only ? check_only() : serve();
    reload_stop();
    return status;
}
