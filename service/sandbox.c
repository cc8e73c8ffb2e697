#include "service/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <sched.h>
#include <seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "base/settings.h"

/* The lists name each form of a call that a C library or a processor may use. */

static const char always_allowed[] =
    /* Descriptors that are open */
    "read readv pread64 preadv write writev pwrite64 pwritev lseek close fcntl dup dup2 dup3 "
    "pipe2 eventfd2 fsync fdatasync fallocate fadvise64 ftruncate flock "
    /* Clients */
    "accept4 recvfrom recvmsg recvmmsg sendto sendmsg sendmmsg shutdown getsockname getpeername "
    "getsockopt setsockopt epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 poll ppoll "
    /* The flash tier */
    "io_setup io_submit io_getevents io_pgetevents io_cancel io_destroy "
    /* Memory */
    "brk munmap mremap madvise mincore munlock mlock2 membarrier "
    /* Threads and signals */
    "futex set_robust_list rseq sched_yield sched_getaffinity getpriority exit exit_group "
    "rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall "
    /* Questions */
    "clock_gettime clock_getres gettimeofday time nanosleep clock_nanosleep getrandom getrusage "
    "getpid gettid getuid geteuid getgid getegid uname sysinfo getcwd "
    /* Looking at files, for a reload */
    "stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink "
    "readlinkat getdents64 inotify_add_watch inotify_rm_watch";

static const char removing_files[] = "unlink unlinkat";
static const char writing_files[] = "open openat rename renameat renameat2 fchmod syncfs";

/* Adding a rule is the same each time, so the first error is kept and looked at once. */
struct filter {
    scmp_filter_ctx rules;
    int error;
};

static void add_rule(struct filter *filter, uint32_t action, int call,
                     const struct scmp_arg_cmp *condition) {
    if (filter->error == 0)
        filter->error =
            seccomp_rule_add_array(filter->rules, action, call, condition ? 1 : 0, condition);
}

static void allow_if(struct filter *filter, int call, struct scmp_arg_cmp condition) {
    add_rule(filter, SCMP_ACT_ALLOW, call, &condition);
}

static void allow(struct filter *filter, const char *names) {
    for (struct str rest = str_of(names); rest.len > 0;) {
        struct str token = str_token(&rest);
        char name[32];
        snprintf(name, sizeof name, "%.*s", (int)token.len, token.at);
        int call = seccomp_syscall_resolve_name(name);
        if (call >= 0) /* not every processor has every call */
            add_rule(filter, SCMP_ACT_ALLOW, call, NULL);
    }
}

static void allow_own_threads_and_memory(struct filter *filter) {
    /* Threads, but no processes. A filter cannot see the flags of clone3, and this error makes the
     * C library fall back to clone. */
    allow_if(filter, SCMP_SYS(clone), SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD));
    add_rule(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), NULL);
    allow_if(filter, SCMP_SYS(prctl), SCMP_A0(SCMP_CMP_EQ, PR_SET_NAME));
    allow_if(filter, SCMP_SYS(kill), SCMP_A0(SCMP_CMP_EQ, (scmp_datum_t)getpid()));
    allow_if(filter, SCMP_SYS(tgkill), SCMP_A0(SCMP_CMP_EQ, (scmp_datum_t)getpid()));
    allow_if(filter, SCMP_SYS(prlimit64), SCMP_A0(SCMP_CMP_EQ, 0));
    /* No new code, unless a SASL plugin may have to load a library. */
    if (settings.relaxed_privileges) {
        allow(filter, "mmap mprotect");
    } else {
        allow_if(filter, SCMP_SYS(mmap), SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0));
        allow_if(filter, SCMP_SYS(mprotect), SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0));
    }
}

static void allow_files(struct filter *filter) {
    const scmp_datum_t changes = O_ACCMODE | O_CREAT | O_TRUNC;
    bool writes = settings.memory_file || settings.relaxed_privileges;
    if (writes) {
        allow(filter, writing_files);
    } else {
        allow_if(filter, SCMP_SYS(open), SCMP_A1(SCMP_CMP_MASKED_EQ, changes, O_RDONLY));
        allow_if(filter, SCMP_SYS(openat), SCMP_A2(SCMP_CMP_MASKED_EQ, changes, O_RDONLY));
    }
    if (writes || settings.pid_file || settings.domain_socket)
        allow(filter, removing_files);
}

/* saslauthd and systemd are reached through Unix sockets. */
static void allow_sockets(struct filter *filter) {
    /* How much waits in a connection's queues, which tells a slow client from a stalled one. */
    allow_if(filter, SCMP_SYS(ioctl), SCMP_A1(SCMP_CMP_EQ, SIOCINQ));
    allow_if(filter, SCMP_SYS(ioctl), SCMP_A1(SCMP_CMP_EQ, SIOCOUTQ));
    if (settings.relaxed_privileges) {
        allow(filter, "socket connect bind");
    } else if (settings.auth_enabled_sasl || getenv("NOTIFY_SOCKET")) {
        allow_if(filter, SCMP_SYS(socket), SCMP_A0(SCMP_CMP_EQ, AF_UNIX));
        if (settings.auth_enabled_sasl)
            allow(filter, "connect");
    }
}

bool sandbox_enter(void) {
    if (!settings.drop_privileges)
        return true;
    struct filter filter = {seccomp_init(SCMP_ACT_ERRNO(EPERM)), 0};
    if (!filter.rules)
        return log_failure("-o drop_privileges: cannot make a filter");
    filter.error = seccomp_attr_set(filter.rules, SCMP_FLTATR_CTL_TSYNC, true); /* all threads */
    allow(&filter, always_allowed);
    allow_own_threads_and_memory(&filter);
    allow_files(&filter);
    allow_sockets(&filter);
    int error = filter.error ? filter.error : seccomp_load(filter.rules);
    seccomp_release(filter.rules);
    return error == 0 ||
           log_failure("-o drop_privileges: the system refused the filter: %s", strerror(-error));
}
