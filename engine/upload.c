/* Items that a large value is read into as it arrives, which spares copying it. */
#include "base/settings.h"
#include "engine/events.h"
#include "engine/evict.h"
#include "engine/loans.h"

bool cache_upload_begin(struct cache_ctx *ctx, const struct store_req *req,
                        struct cache_upload *upload) {
    /* Under -M, an upload's memory could make another client's store fail. */
    if (store_extends(req) || !settings.evictions || !loan_take(LOAN_UPLOAD, req->value.len))
        return false;
    /* If the serial or a far expiry should need another field, the store makes a copy after all. */
    struct item_spec spec = {
        .key = req->key->name,
        .before = req->value,
        .meta = {.serial = ctx->next_serial, .own_cas = req->new_cas, .flags = req->flags},
    };
    *upload = (struct cache_upload){evict_for_item(ctx, item_shape(&spec)), req->value.len};
    events_deliver(ctx);
    if (!upload->item) {
        cache_upload_end(ctx, upload);
        return false;
    }
    str_copy(upload->item->bytes, spec.key);
    return true;
}

struct cache_value cache_upload_value(const struct cache_upload *upload) {
    struct value_cursor start = item_value(upload->item);
    return (struct cache_value){.segment = start.segment, .next = start.next};
}

void cache_upload_end(struct cache_ctx *ctx, struct cache_upload *upload) {
    if (upload->item)
        item_free(upload->item, &ctx->chunks);
    loan_return(LOAN_UPLOAD, upload->length);
    *upload = (struct cache_upload){0};
}
