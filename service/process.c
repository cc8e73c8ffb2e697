#include "service/process.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <inttypes.h>
#include <libgen.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/log.h"
#include "net/listen.h"

/* Descriptors beside the clients': a worker's poller and pipes, and listeners and files. */
#define FDS_PER_WORKER 6
#define FDS_RESERVED 64

#define LOG_MODE 0640

static int parent_pipe = -1;
static int null_device = -1; /* opened early, since the sandbox would not allow it */
static int log_file = -1;
static bool wrote_pid_file;

/* Each worker has a socket for each UDP address, and a name may have one for IPv4 and IPv6 each. */
static rlim_t udp_fds_per_worker(void) {
    rlim_t names = 0;
    for (struct str list = endpoint_list(&settings); endpoint_cut(&list).len > 0;)
        names++;
    return settings.udpport == 0 ? 0 : 2 * names;
}

bool process_raise_file_limit(int64_t connections, struct buf *why) {
    rlim_t own =
        (rlim_t)settings.num_threads * (FDS_PER_WORKER + udp_fds_per_worker()) + FDS_RESERVED;
    rlim_t needed = (rlim_t)connections + own;
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    if (limit.rlim_cur >= needed ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){needed, MAX(needed, limit.rlim_max)}) == 0)
        return true;
    /* Stock counts its own descriptors within -c, so a limit of just that must do. */
    if (limit.rlim_max >= (rlim_t)connections &&
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0)
        return true;
    buf_printf(why,
               "-c %" PRId64 " needs a limit of %ju open files, but it is %ju: lower -c, or raise "
               "the limit (ulimit -n, or LimitNOFILE in the service)",
               connections, (uintmax_t)needed, (uintmax_t)limit.rlim_max);
    return false;
}

bool process_set_limits(void) {
    const struct rlimit unlimited = {RLIM_INFINITY, RLIM_INFINITY};
    struct rlimit limit;
    if (settings.core_dumps && setrlimit(RLIMIT_CORE, &unlimited) != 0) {
        getrlimit(RLIMIT_CORE, &limit);
        setrlimit(RLIMIT_CORE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    }
    if (settings.lock_memory)
        setrlimit(RLIMIT_MEMLOCK, &unlimited);
    struct buf why = {0};
    return process_raise_file_limit(settings.maxconns, &why) || log_cause("cannot start", &why);
}

static bool is_root(void) {
    return getuid() == 0 || geteuid() == 0;
}

/* Whether we may make a file at `path`, if that is given. */
static bool can_create(const char *flag, const char *path, struct buf *why) {
    if (!path)
        return true;
    char *copy = strdup(path);
    bool can = copy && access(dirname(copy), W_OK | X_OK) == 0;
    if (!can)
        buf_printf(why, "%s %s: cannot write in its folder: %m", flag, path);
    free(copy);
    return can;
}

bool process_check(const struct settings *next, struct buf *why) {
    if (is_root() && next->user && !getpwnam(next->user)) {
        buf_printf(why, "-u %s: no such user", next->user);
        return false;
    }
    /* A real start finds these faults by trying, and only where the file is really needed. */
    return !next->check_only ||
           (can_create("-e", next->memory_file, why) && can_create("-s", next->domain_socket, why));
}

/* The kernel counts all of the cache's reserved address space against the limit. So it refuses now
 * if the limit is too low, rather than making an allocation fail later. */
bool process_lock_memory(void) {
    if (settings.lock_memory && mlockall(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) != 0)
        log_line("-k: memory is not locked, as that needs CAP_IPC_LOCK or no limit on it "
                 "(ulimit -l unlimited)");
    return true;
}

bool process_drop_root(void) {
    if (!is_root())
        return true;
    if (!settings.user)
        return log_failure("will not run as root unless -u names the user to be (-u root to stay)");
    const struct passwd *user = getpwnam(settings.user);
    if (!user)
        return log_failure("-u %s: no such user", settings.user);
    /* A user namespace may forbid dropping the groups. */
    if ((setgroups(0, NULL) != 0 && errno != EPERM) || setgid(user->pw_gid) != 0 ||
        setuid(user->pw_uid) != 0)
        return log_failure("-u %s: %m", settings.user);
    if (settings.core_dumps)
        prctl(PR_SET_DUMPABLE, 1); /* which changing the user turned off */
    return true;
}

bool process_detach(void) {
    int ends[2];
    if (getpid() == 1) {
        /* We are a container's first process, so its orphans become our children. With this
         * setting the kernel reaps them. The container would end if we left it to a child. */
        signal(SIGCHLD, SIG_IGN);
        if (settings.daemonize)
            log_line("-d: ignored, as process 1 must stay in the foreground");
        return true;
    }
    if (!settings.daemonize)
        return true;
    if (settings.log_file) {
        log_file = open(settings.log_file, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, LOG_MODE);
        if (log_file < 0)
            return log_failure("logfile %s: %m", settings.log_file);
    }
    pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (child < 0)
        return log_failure("-d: %m");
    if (child > 0) {
        char ready;
        close(ends[1]);
        _exit(read(ends[0], &ready, 1) == 1 ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    close(ends[0]);
    parent_pipe = ends[1];
    null_device = open("/dev/null", O_RDWR | O_CLOEXEC);
    setsid();
    return true;
}

bool process_redirect_log(void) {
    if (log_file >= 0) {
        dup2(log_file, STDERR_FILENO);
        close(log_file);
    }
    return true;
}

/* By renaming, so that a reader sees all of it or nothing. */
static bool write_file(const char *path, const struct buf *content) {
    struct buf temporary = {0};
    buf_printf(&temporary, "%s.lck", path);
    FILE *file = NULL;
    if (!temporary.failed && !content->failed) {
        unlink(temporary.data); /* in a shared folder it may be a link, which "x" will not follow */
        file = fopen(temporary.data, "wxe");
    }
    bool written = file && fwrite(buf_str(content).at, 1, content->len, file) == content->len;
    written = file && fclose(file) == 0 && written && rename(temporary.data, path) == 0;
    if (!written)
        log_line("cannot write %s: %m", path);
    buf_free(&temporary);
    return written;
}

static bool write_port_file(const char *path) {
    struct buf lines = {0};
    for (const struct listener *listener = listeners; listener; listener = listener->next) {
        if (listener->transport != TRANSPORT_UNIX)
            buf_printf(&lines, "%s INET%s: %u\n",
                       listener->transport == TRANSPORT_UDP ? "UDP" : "TCP",
                       listener->address.any.sa_family == AF_INET6 ? "6" : "",
                       address_port(&listener->address));
    }
    bool written = write_file(path, &lines);
    buf_free(&lines);
    return written;
}

bool process_release_parent(void) {
    if (parent_pipe < 0)
        return true;
    dup2(null_device, STDIN_FILENO);
    dup2(null_device, STDOUT_FILENO);
    if (settings.verbosity == 0 && !settings.log_file)
        dup2(null_device, STDERR_FILENO);
    close(null_device);
    if (write(parent_pipe, "", 1) != 1)
        log_line("-d: the parent process has gone");
    close(parent_pipe);
    return true;
}

bool process_announce(void) {
    if (settings.pid_file) {
        struct buf pid = {0};
        buf_printf(&pid, "%d\n", getpid());
        wrote_pid_file = write_file(settings.pid_file, &pid); /* stock too goes on without */
        buf_free(&pid);
    }
    const char *port_file = getenv("MEMCACHED_PORT_FILENAME");
    return !port_file || write_port_file(port_file);
}

void process_withdraw(void) {
    if (wrote_pid_file)
        unlink(settings.pid_file);
}
