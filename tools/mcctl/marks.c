#include "tools/mcctl/marks.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <unistd.h>
#include <xxhash.h>

#include "tools/mcctl/console.h"

#define SIGNATURE 0x6d63 /* "mc": far above any counter, and positive as a signed number */
#define SIGNATURE_SHIFT 48
#define MARK_SHIFT 32

static uint64_t hash_name(const struct server *server) {
    return XXH3_64bits(server->name, strlen(server->name));
}

/* Marks outlive a run, so a server's must not change between releases. That is why MARK_RETIRED is
 * skipped, and not left out of the range. */
mark_t mark_for_source(const struct server *source) {
    uint64_t mark = MARK_SETTLED + 1 + hash_name(source) % (UINT16_MAX - MARK_SETTLED);
    return (mark_t)MAX(mark, MARK_RETIRED + 1);
}

static bool names_one_of(mark_t mark, const struct server_list *servers) {
    for (size_t i = 0; i < servers->count; i++)
        if (mark == mark_for_source(&servers->at[i]))
            return true;
    return false;
}

bool mark_is_leftover(mark_t mark, const struct server_list *from, const struct server_list *to) {
    return mark == MARK_RETIRED ||
           (mark > MARK_RETIRED && (names_one_of(mark, from) || names_one_of(mark, to)));
}

/* CAS values start again when a server does, so the name holds its process id and start time. */
static char *file_path(const struct server *server, const struct server_stats *stats) {
    const char *state = getenv("XDG_STATE_HOME");
    const char *home = getenv("HOME");
    struct buf path = {0};
    if (state && *state)
        buf_printf(&path, "%s", state);
    else if (home && *home)
        buf_printf(&path, "%s/.local/state", home);
    else
        return string_of(STR(""));
    buf_printf(&path, "/mcctl/%016" PRIx64 "-%" PRIu64 "-%" PRIu64, hash_name(server), stats->pid,
               stats->time - stats->uptime);
    return allocated(path.data);
}

static _Noreturn void die_of_file(const struct marks *marks) {
    die("cannot keep marks in %s: %s", marks->path, strerror(errno));
}

static void create_file(struct marks *marks) {
    if (!*marks->path)
        die("a server as old as memcached 1.6.18 needs a file for marks; set XDG_STATE_HOME");
    for (char *slash = marks->path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(marks->path, 0700); /* If this matters, open() fails. */
        *slash = '/';
    }
    marks->fd = open(marks->path, O_RDWR | O_CREAT, 0600);
    if (marks->fd < 0)
        die_of_file(marks);
}

void marks_open(struct marks *marks, struct wire *target, const struct server_stats *stats) {
    *marks = (struct marks){.fd = -1, .serial = random_number()};
    if (!str_starts_with(wire_ask(target, "mg mcctl:probe E1"), STR("CLIENT_ERROR")))
        return;
    marks->path = file_path(target->server, stats);
    marks->fd = open(marks->path, O_RDWR);
    if (marks->fd < 0 && errno != ENOENT)
        die_of_file(marks);
}

void marks_close(struct marks *marks) {
    if (marks->path && marks->fd >= 0)
        close(marks->fd);
    free(marks->path);
}

mark_t marks_lookup(const struct marks *marks, uint64_t cas) {
    mark_t mark = MARK_NONE;
    if (!marks->path && cas >> SIGNATURE_SHIFT == SIGNATURE)
        mark = (mark_t)(cas >> MARK_SHIFT);
    if (marks->fd >= 0 && pread(marks->fd, &mark, sizeof(mark), (off_t)(cas * sizeof(mark))) < 0)
        die_of_file(marks);
    return mark;
}

bool marks_promise_value(uint64_t cas) {
    return cas >> SIGNATURE_SHIFT == SIGNATURE && cas & 1;
}

void marks_put_flags(struct marks *marks, struct buf *request, mark_t mark, bool has_value) {
    if (marks->path) {
        if (marks->fd < 0)
            create_file(marks);
        buf_put(request, STR(" c"));
    } else {
        buf_put(request, STR(" E"));
        buf_put_u64(request, (uint64_t)SIGNATURE << SIGNATURE_SHIFT | (uint64_t)mark << MARK_SHIFT |
                                 (uint32_t)(marks->serial++ << 1) | has_value);
    }
}

void marks_note_reply(struct marks *marks, struct str reply, mark_t mark) {
    uint64_t cas;
    if (marks->path && str_to_u64(line_field(reply, STR(" c")), &cas))
        marks_record(marks, cas, mark);
}

bool marks_record(struct marks *marks, uint64_t cas, mark_t mark) {
    if (!marks->path)
        return false;
    if (marks->fd < 0)
        create_file(marks);
    if (pwrite(marks->fd, &mark, sizeof(mark), (off_t)(cas * sizeof(mark))) < 0)
        die_of_file(marks);
    return true;
}
