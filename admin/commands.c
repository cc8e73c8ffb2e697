#include "admin/admin.h"
#include "admin/report.h"
#include "command.h"

static void put_stat(void *context, struct str name, struct str value) {
    struct session *session = context;
    buf_printf(&session->reply->bytes, "STAT %.*s %.*s\r\n", (int)name.len, name.at, (int)value.len,
               value.at);
}

static void admin_stats(struct session *session, struct request *request) {
    answer(session, request,
           report_pairs(session, request->args[0], put_stat, session) ? "END" : "ERROR");
}

const struct command admin_commands[] = {
    COMMAND("stats", admin_stats, "[subject]", .max_args = ANY_ARGS),
    {.run = NULL},
};

bool admin_start(void) {
    return true;
}
void admin_stop(void) {}
