#include "admin/password_file.h"

#include <pthread.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "admin/audit.h"
#include "base/clock.h"
#include "base/log.h"

#define FILE_BYTES_MAX MB
#define POLL_MS 400

/* What one look at the file found. */
struct reading {
    struct buf text;
    struct buf fault; /* empty if the file could be read */
};

/* Workers take this lock, so it is never held while a file is read or parsed. */
static pthread_mutex_t passwords_lock = PTHREAD_MUTEX_INITIALIZER;
static struct passwords passwords;

static pthread_mutex_t file_lock = PTHREAD_MUTEX_INITIALIZER;
static struct followed_file {
    const char *path; /* NULL if there is none */
    enum password_format format;
    struct reading last;
    bool settled;     /* `last` has been put in force, or refused */
    bool has_writer;  /* someone has written to the file, and not yet closed it */
    bool said_so;     /* that has been logged */
    int notices;      /* from inotify; -1 if the system has none to give */
    int watch;        /* of the file that the path named last */
    uint64_t poll_ms; /* when to look next */
} file;

/* Reading */

static struct reading read_file(const char *path) {
    struct reading reading = {0};
    if (!buf_read_file(&reading.text, path, FILE_BYTES_MAX + 1))
        buf_printf(&reading.fault, "%m");
    else if (reading.text.len > FILE_BYTES_MAX)
        buf_printf(&reading.fault, "is larger than %zu bytes", FILE_BYTES_MAX);
    return reading;
}

static void free_reading(struct reading *reading) {
    buf_free(&reading->text);
    buf_free(&reading->fault);
}

static bool parse_reading(const struct reading *reading, enum password_format format,
                          struct passwords *parsed, struct buf *why) {
    buf_put(why, buf_str(&reading->fault));
    return reading->fault.len == 0 && passwords_parse(parsed, buf_str(&reading->text), format, why);
}

static bool is_database(const struct reading *reading) {
    struct str text = buf_str(&reading->text);
    return memchr(text.at, '\0', text.len) != NULL;
}

static bool can_do_without(const struct reading *reading, enum password_format format) {
    return format == PASSWORDS_WITH_FIELDS && (reading->fault.len > 0 || is_database(reading) ||
                                               str_trim(buf_str(&reading->text)).len == 0);
}

/* A pipe, such as a shell's <(...), can be read only once. */
static bool can_be_read_again(const char *path) {
    struct stat status;
    return stat(path, &status) != 0 || S_ISREG(status.st_mode) || S_ISDIR(status.st_mode);
}

bool password_file_check(const char *path, enum password_format format, struct buf *why) {
    if (!can_be_read_again(path))
        return true;
    struct reading reading = read_file(path);
    struct passwords parsed = {0};
    struct buf fault = {0};
    bool usable =
        parse_reading(&reading, format, &parsed, &fault) || can_do_without(&reading, format);
    if (!usable)
        buf_printf(why, "%s: %.*s", path, (int)fault.len, buf_str(&fault).at);
    buf_free(&fault);
    passwords_free(&parsed);
    free_reading(&reading);
    return usable;
}

/* Following the file. All of these run under file_lock. */

static void replace_passwords(struct passwords fresh) {
    pthread_mutex_lock(&passwords_lock);
    struct passwords old = passwords;
    passwords = fresh;
    pthread_mutex_unlock(&passwords_lock);
    passwords_free(&old);
}

/* Puts the last reading in force, or logs what is wrong with it and what follows from that. */
static bool settle(const char *consequence) {
    struct passwords fresh = {0};
    struct buf why = {0};
    bool parsed = parse_reading(&file.last, file.format, &fresh, &why);
    if (parsed)
        replace_passwords(fresh);
    else if (file.format == PASSWORDS_WITH_FIELDS && is_database(&file.last))
        log_line("%s: is not UTF-8 text%s", file.path, consequence);
    else
        log_line("%s: %.*s%s", file.path, (int)why.len, buf_str(&why).at, consequence);
    buf_free(&why);
    file.settled = true;
    return parsed;
}

static void settle_change(void) {
    if (settle("; the old passwords stand"))
        audit(AUDIT_RELOAD, NULL, "passwords read again from %s", file.path);
}

/* Returns whether the file differs from what it was at the last look. */
static bool look(void) {
    struct reading reading = read_file(file.path);
    bool differs = !str_eq(buf_str(&reading.text), buf_str(&file.last.text)) ||
                   !str_eq(buf_str(&reading.fault), buf_str(&file.last.fault));
    free_reading(&file.last);
    file.last = reading;
    return differs;
}

/* A file that is cut off in the middle of a password looks whole, so we ask the kernel whether its
 * writer has finished. */
static void follow_writers(void) {
    int watch = inotify_add_watch(file.notices, file.path, IN_MODIFY | IN_CLOSE_WRITE);
    if (watch != file.watch) {
        inotify_rm_watch(file.notices, file.watch);
        file.watch = watch;
        file.has_writer = false;
    }
    struct inotify_event notice; /* those about a file, unlike a folder, carry no name */
    while (read(file.notices, &notice, sizeof notice) == sizeof notice) {
        if (notice.wd == watch || notice.mask & IN_Q_OVERFLOW)
            file.has_writer = notice.mask & IN_MODIFY;
    }
    file.said_so &= file.has_writer;
}

static void poll_file(void) {
    bool differs = look();
    follow_writers();
    file.settled &= !differs;
    if (differs || file.settled)
        return;
    if (!file.has_writer) {
        settle_change();
    } else if (!file.said_so) {
        log_line("%s: is still being written; the old passwords stand", file.path);
        file.said_so = true;
    }
}

void password_file_poll(void) {
    pthread_mutex_lock(&file_lock);
    if (file.path && clock_ms() >= file.poll_ms) {
        file.poll_ms = clock_ms() + POLL_MS;
        if (can_be_read_again(file.path))
            poll_file();
    }
    pthread_mutex_unlock(&file_lock);
}

void password_file_reload(void) {
    pthread_mutex_lock(&file_lock);
    if (file.path && can_be_read_again(file.path)) {
        look();
        settle_change();
    }
    pthread_mutex_unlock(&file_lock);
}

/* Opening and closing, while no other thread runs */

bool password_file_open(const char *path, enum password_format format) {
    file = (struct followed_file){.path = path,
                                  .format = format,
                                  .notices = inotify_init1(IN_NONBLOCK | IN_CLOEXEC),
                                  .watch = -1};
    follow_writers();
    look();
    bool optional = can_do_without(&file.last, format);
    return settle(optional ? "; Cyrus SASL checks the passwords" : "") || optional;
}

void password_file_close(void) {
    if (file.path && file.notices >= 0)
        close(file.notices);
    free_reading(&file.last);
    file.path = NULL;
    replace_passwords((struct passwords){0});
}

/* Checking */

bool password_file_has_users(void) {
    pthread_mutex_lock(&passwords_lock);
    bool has_users = passwords.entries.len > 0;
    pthread_mutex_unlock(&passwords_lock);
    return has_users;
}

bool password_file_match(struct str user, struct str password) {
    pthread_mutex_lock(&passwords_lock);
    bool listed = passwords_match(&passwords, user, password);
    pthread_mutex_unlock(&passwords_lock);
    return listed;
}
