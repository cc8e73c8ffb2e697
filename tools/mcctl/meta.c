#include "tools/mcctl/meta.h"

#include "base/encode.h"

#define MAX_BINARY_KEY ((size_t)MAX_KEY / 4 * 3) /* what fits MAX_KEY as base64 */

bool meta_can_address(struct str key) {
    return key.len <= MAX_BINARY_KEY || key_is_word(key);
}

void meta_put_flag(struct wire *wire, struct str flag, uint64_t number) {
    buf_put(&wire->out, flag);
    buf_put_u64(&wire->out, number);
}

/* Starts a request, up to its flags. Only `ms` has a value. */
static void put_command(struct wire *wire, struct str command, struct str key,
                        const struct str *value) {
    bool is_word = key_is_word(key);
    buf_put(&wire->out, command);
    if (is_word)
        buf_put(&wire->out, key);
    else
        base64_encode(&wire->out, key);
    if (value)
        meta_put_flag(wire, STR(" "), value->len);
    if (!is_word)
        buf_put(&wire->out, STR(" b"));
}

void meta_request_item(struct wire *wire, struct str key) {
    put_command(wire, STR("mg "), key, NULL);
    buf_put(&wire->out, STR(" v f t c u\r\n"));
}

struct item meta_read_item(struct wire *wire) {
    struct str reply = wire_line(wire);
    struct str rest = reply;
    struct str status = str_token(&rest);
    uint64_t size = 0;
    if (str_eq(status, STR("EN")))
        return (struct item){0};
    if (!str_eq(status, STR("VA")) || !str_to_u64(str_token(&rest), &size) || size > MAX_VALUE)
        wire_fail(wire, "cannot read an item: %s", printable(reply));

    struct item item = {.exists = true, .is_usable = true};
    for (struct str token; (token = str_token(&rest)).len > 0;) {
        uint64_t number = 0;
        bool is_number = str_to_u64(str_skip(token, 1), &number);
        if (token.at[0] == 'f') {
            item.flags = (uint32_t)number;
        } else if (token.at[0] == 'c') {
            item.cas = number;
        } else if (token.at[0] == 't') {
            item.ttl = is_number ? number : NO_TTL;
            item.is_usable &= !is_number || number > 0;
        } else {
            item.is_usable = false; /* W, X or Z */
            item.has_won |= token.at[0] == 'W';
            item.is_stale |= token.at[0] == 'X';
        }
    }
    item.value = wire_block(wire, size);
    return wire_failed(wire) ? (struct item){0} : item;
}

void meta_return_win(struct wire *wire, struct str key, uint64_t cas) {
    put_command(wire, STR("md "), key, NULL);
    meta_put_flag(wire, STR(" I C"), cas);
    buf_put(&wire->out, STR("\r\n"));
}

void meta_begin_store(struct wire *wire, struct str key, struct str value) {
    put_command(wire, STR("ms "), key, &value);
}

void meta_end_store(struct wire *wire, struct str value) {
    buf_put(&wire->out, STR("\r\n"));
    buf_put(&wire->out, value);
    buf_put(&wire->out, STR("\r\n"));
}

uint64_t meta_expiry(uint64_t ttl, uint64_t server_time) {
    return ttl <= MAX_RELATIVE_TTL ? ttl : server_time + ttl;
}

void meta_request_delete(struct wire *wire, struct str key, uint64_t cas) {
    put_command(wire, STR("md "), key, NULL);
    if (cas)
        meta_put_flag(wire, STR(" C"), cas);
    buf_put(&wire->out, STR("\r\n"));
}

enum outcome meta_read_outcome(struct wire *wire, struct str *reply) {
    struct str line = wire_line(wire);
    if (reply)
        *reply = line;
    if (str_starts_with(line, STR("HD")))
        return OUTCOME_DONE;
    if (str_starts_with(line, STR("SERVER_ERROR")))
        return OUTCOME_REFUSED;
    if (!str_starts_with(line, STR("NS")) && !str_starts_with(line, STR("EX")) &&
        !str_starts_with(line, STR("NF")))
        wire_fail(wire, "cannot write an item: %s", printable(line));
    return OUTCOME_DECLINED;
}
