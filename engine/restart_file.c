#include "engine/restart_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/settings.h"
#include "cache.h"
#include "engine/restart_format.h"

/* Opening must neither follow a link nor wait for a pipe. */
#define OPEN_FLAGS (O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY)
#define PRIVATE_MODE (S_IRUSR | S_IWUSR)

enum content { CONTENT_NONE, CONTENT_CACHE, CONTENT_DAMAGED, CONTENT_ORIGINAL, CONTENT_NOT_OURS };

static char temporary_path[PATH_MAX];
static int temporary = -1;

static enum content leave_alone(const char *path, const char *reason) {
    log_line("-e: %s %s; it is left as it is: move it away, or choose another path", path, reason);
    return CONTENT_NOT_OURS;
}

/* The original memcached keeps its slabs at the path of -e. That file has no label, but it is
 * exactly as large as -m, and after a save it has a companion that describes it. */
static void name_companion(char name[PATH_MAX], const char *path) {
    snprintf(name, PATH_MAX, "%s.meta", path);
}

static bool is_from_original(const char *path, const struct stat *file) {
    char companion[PATH_MAX];
    name_companion(companion, path);
    return path != temporary_path && (size_t)file->st_size % MB == 0 &&
           (file->st_size == settings.maxbytes || access(companion, F_OK) == 0);
}

/* Reads the label, and says what the file is. One that holds only the start of our label, or
 * nothing at all, is ours but was cut short. */
static enum content identify(int fd, const char *path, uint32_t *version) {
    struct stat file;
    struct restart_label label;
    if (fstat(fd, &file) != 0 || !S_ISREG(file.st_mode))
        return leave_alone(path, "is not a regular file");
    /* In a shared folder, anyone could have put it there. */
    if (file.st_uid != geteuid())
        return leave_alone(path, "belongs to another user than the daemon's");
    ssize_t length = read(fd, &label, sizeof label);
    if (length < 0)
        return leave_alone(path, "cannot be read");
    if (memcmp(label.magic, RESTART_MAGIC, MIN((size_t)length, sizeof label.magic)) != 0)
        return is_from_original(path, &file)
                   ? CONTENT_ORIGINAL
                   : leave_alone(path, "is not a cache that quickslab saved, nor the original "
                                       "memcached's memory file for this -m");
    if ((size_t)length < sizeof label || label.version != ~label.version_inverted)
        return CONTENT_DAMAGED;
    *version = le32toh(label.version);
    if (*version == 0)
        return CONTENT_DAMAGED;
    if (*version > RESTART_VERSION)
        return leave_alone(path, "was saved by a newer version of quickslab");
    return CONTENT_CACHE;
}

/* Leaves `*fd` open only for CONTENT_CACHE. */
static enum content open_saved(const char *path, int *fd, uint32_t *version) {
    *fd = open(path, OPEN_FLAGS);
    if (*fd < 0 && errno == ENOENT)
        return CONTENT_NONE;
    if (*fd < 0) {
        log_line("-e: cannot use %s: %s", path,
                 errno == ELOOP ? "it is a symbolic link; name the file itself" : strerror(errno));
        return CONTENT_NOT_OURS;
    }
    enum content content = identify(*fd, path, version);
    if (content != CONTENT_CACHE) {
        close(*fd);
        *fd = -1;
    }
    return content;
}

bool cache_can_load(const char *path) {
    int fd;
    enum content content = open_saved(path, &fd, &(uint32_t){0});
    if (fd >= 0)
        close(fd);
    return content != CONTENT_NOT_OURS;
}

static bool temporary_has_its_name(void) {
    struct stat held, named;
    return fstat(temporary, &held) == 0 && lstat(temporary_path, &named) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

static void close_temporary(void) {
    if (temporary >= 0)
        close(temporary);
    temporary = -1;
}

static void remove_temporary(void) {
    unlink(temporary_path);
    close_temporary();
}

/* Tries again if the last holder renamed the temporary file between our opening and locking it. */
static bool lock_temporary(const char *path) {
    if (snprintf(temporary_path, sizeof temporary_path, "%s.draft", path) >=
        (int)sizeof temporary_path)
        return log_failure("-e: the path is too long");
    do {
        close_temporary();
        temporary = open(temporary_path, OPEN_FLAGS | O_CREAT, PRIVATE_MODE);
        if (temporary < 0)
            return log_failure("-e: cannot write %s: %m", temporary_path);
        if (flock(temporary, LOCK_EX | LOCK_NB) != 0)
            return errno == EWOULDBLOCK ? log_failure("-e: %s is in use by another daemon", path)
                                        : log_failure("-e: cannot lock %s: %m", temporary_path);
    } while (!temporary_has_its_name());
    return true;
}

/* What a daemon that died while saving left in the temporary file is dropped. */
static bool take_temporary(const char *path) {
    uint32_t version;
    bool taken =
        lock_temporary(path) && identify(temporary, temporary_path, &version) != CONTENT_NOT_OURS;
    if (taken && (ftruncate(temporary, 0) != 0 || fchmod(temporary, PRIVATE_MODE) != 0))
        taken = log_failure("-e: cannot write %s: %m", temporary_path);
    if (!taken)
        close_temporary();
    return taken;
}

/* Makes a removal or a renaming outlast a loss of power. */
static bool sync_folder(void) {
    char copy[sizeof temporary_path];
    memcpy(copy, temporary_path, sizeof copy);
    int folder = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return errno == EACCES && syncfs(temporary) == 0; /* we may write it, but not list it */
    bool synced = fsync(folder) == 0 || errno == EINVAL;  /* some file systems cannot sync one */
    close(folder);
    return synced;
}

bool restart_file_claim(const char *path, int *saved, uint32_t *version) {
    if (!take_temporary(path))
        return false;
    enum content content = open_saved(path, saved, version);
    bool claimed = content != CONTENT_NOT_OURS;
    /* The first sync only tests the folder. If syncing fails there, the start fails before the file
     * has been removed. */
    if (claimed && content != CONTENT_NONE &&
        (!sync_folder() || unlink(path) != 0 || !sync_folder()))
        claimed = log_failure("-e: cannot remove %s, as loading it must: %m", path);
    if (!claimed) {
        if (*saved >= 0)
            close(*saved);
        remove_temporary();
    } else if (content == CONTENT_ORIGINAL) {
        /* Kept, it would hold on to memory, and serve stale values if the original came back. */
        char companion[PATH_MAX];
        name_companion(companion, path);
        unlink(companion);
        log_line("removed the original memcached's memory file %s, which cannot be loaded: "
                 "starting with an empty cache",
                 path);
    } else if (content != CONTENT_CACHE) {
        log_line("%s %s: starting with an empty cache", path,
                 content == CONTENT_NONE ? "does not exist" : "is cut short or damaged");
    }
    return claimed;
}

int restart_file_begin(const char *path) {
    /* A cleaner of temporary folders may have removed the draft while the daemon ran. */
    if (!temporary_has_its_name() && !take_temporary(path))
        return -1;
    uint32_t version = htole32(RESTART_VERSION);
    struct restart_label label = {.version = version, .version_inverted = ~version};
    memcpy(label.magic, RESTART_MAGIC, sizeof label.magic);
    errno = ENOSPC; /* what a short write means */
    if (lseek(temporary, 0, SEEK_SET) != 0 ||
        write(temporary, &label, sizeof label) != sizeof label)
        restart_file_commit(path, errno);
    return temporary;
}

bool restart_file_commit(const char *path, int error) {
    if (!error && fsync(temporary) != 0)
        error = errno;
    if (error) {
        remove_temporary();
        return log_failure("cannot save the cache to %s: %s", path, strerror(error));
    }
    bool done = cache_can_load(path); /* or else a file that is not ours has appeared there */
    if (!done)
        log_line("the cache is in %s: rename it before the next start to keep it", temporary_path);
    else if (rename(temporary_path, path) != 0 || !sync_folder())
        done = log_failure("cannot save the cache to %s: %m", path);
    close_temporary();
    return done;
}
