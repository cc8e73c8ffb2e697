#include "admin/admin.h"

#include <inttypes.h>

#include "admin/audit.h"
#include "admin/detail.h"
#include "admin/hotkeys.h"
#include "admin/latency.h"
#include "admin/password_file.h"
#include "admin/prefix.h"
#include "admin/sizes.h"
#include "admin/slowlog.h"

bool admin_start(void) {
    sizes_start();
    hotkeys_start();
    detail_enable(settings.detail_enabled);
    return true;
}

void admin_stop(void) {
    flush_prefix_finish(cache_context(0));
    detail_reset();
    slowlog_reset();
    audit_report_omissions(true);
}

bool admin_upkeep(struct cache_ctx *ctx) {
    password_file_poll();
    latency_upkeep();
    audit_report_omissions(false);
    return flush_prefix_upkeep(ctx);
}

bool admin_flush(struct session *session, int64_t exptime) {
    bool flushed = cache_flush(session->ctx, exptime);
    if (flushed)
        audit(AUDIT_FLUSH, session, "flush_all delay=%" PRId64, exptime);
    else
        audit(AUDIT_DENIAL, session, "denied flush_all");
    return flushed;
}
