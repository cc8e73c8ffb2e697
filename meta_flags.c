#include "meta_flags.h"

#include "base/encode.h"

/* The line may have this many tokens, the command's name included. */
#define META_TOKENS_MAX 20
#define OPAQUE_MAX 32 /* with its O */

#define BAD_TOKEN "CLIENT_ERROR bad token in command line format"

static const char *parse_flag(struct str token, struct meta_flags *flags) {
    struct str value = str_skip(token, 1);
    switch (token.at[0]) {
    case 'T':
        return parse_exptime(value, &flags->ttl) ? NULL : BAD_TOKEN;
    case 'N':
        return parse_exptime(value, &flags->create_ttl) ? NULL : BAD_TOKEN;
    case 'R':
        return parse_exptime(value, &flags->recache_ttl) ? NULL : BAD_TOKEN;
    case 'C':
        return str_to_u64(value, &flags->cas) ? NULL : BAD_TOKEN;
    case 'E':
        return str_to_u64(value, &flags->new_cas) ? NULL : BAD_TOKEN;
    case 'J':
        return str_to_u64(value, &flags->initial) ? NULL
                                                  : "CLIENT_ERROR invalid numeric initial value";
    case 'D':
        return str_to_u64(value, &flags->delta) ? NULL : "CLIENT_ERROR invalid numeric delta value";
    case 'F':
        return parse_u32(value, &flags->client_flags) ? NULL : BAD_FORMAT;
    case 'M':
        flags->mode = (char)(value.len > 0 ? value.at[0] : ' ');
        return NULL;
    case 'O':
        return token.len <= OPAQUE_MAX ? NULL : "CLIENT_ERROR opaque token too long";
    // clang-format off
    case 'b': case 'c': case 'f': case 'h': case 'k': case 'l': case 'q':
    case 's': case 't': case 'u': case 'v': case 'x': case 'I': case 'L': case 'P':
        // clang-format on
        return NULL;
    default:
        return "CLIENT_ERROR invalid flag";
    }
}

static const char *decode_key(struct request *request) {
    ssize_t length = base64_decode(request->args[0], request->decoded_key, CACHE_KEY_MAX);
    if (length <= 0)
        return "CLIENT_ERROR error decoding key";
    request->key.name = (struct str){request->decoded_key, (size_t)length};
    return NULL;
}

const char *meta_parse(struct request *request, unsigned first, struct meta_flags *flags) {
    *flags = (struct meta_flags){0};
    if (request->arg_count + 1 > META_TOKENS_MAX)
        return "CLIENT_ERROR options flags are too long";
    for (unsigned i = first; i < request->arg_count; i++) {
        char letter = request->args[i].at[0];
        const char *error = parse_flag(request->args[i], flags);
        if (error)
            return error;
        if (meta_has(flags, letter))
            return "CLIENT_ERROR duplicate flag";
        flags->given |= META_BIT(letter);
        if (letter == 'T' || letter == 'N')
            flags->last_ttl = letter == 'T' ? flags->ttl : flags->create_ttl;
        else if (letter == 'R')
            flags->recache_after_touch = meta_has(flags, 'T');
    }
    return meta_has(flags, 'b') ? decode_key(request) : NULL;
}

bool meta_needs_base64(const struct request *request, const struct cache_item *item) {
    struct str key = request->key.name;
    bool came_so = key.at == request->decoded_key;
    if (!item || item->key.len == 0)
        return came_so;
    /* The binary protocol stores keys that would break a line. */
    return item->binary_key || (came_so && !key_is_word(key));
}

OUT_OF_LINE static void put_key(struct buf *out, const struct request *request,
                                const struct cache_item *item) {
    buf_put(out, STR(" k"));
    if (meta_needs_base64(request, item)) {
        base64_encode(out, request->key.name);
        buf_put(out, STR(" b"));
    } else {
        buf_put(out, request->key.name);
    }
}

static void put_number(struct buf *out, char letter, uint64_t number) {
    buf_put(out, (struct str){(char[]){' ', letter}, 2});
    buf_put_u64(out, number);
}

OUT_OF_LINE static void put_fact(struct session *session, char letter,
                                 const struct cache_item *item, uint64_t expires) {
    struct buf *out = &session->reply->bytes;
    switch (letter) {
    case 'c':
        put_number(out, letter, item->cas);
        break;
    case 'f':
        put_number(out, letter, item->flags);
        break;
    case 'h':
        put_number(out, letter, item->fetched);
        break;
    case 'l':
        put_number(out, letter, item->idle);
        break;
    case 's':
        put_number(out, letter, item->length);
        break;
    default:
        if (cache_ttl(session->ctx, expires) < 0)
            buf_put(out, STR(" t-1"));
        else
            put_number(out, letter, (uint64_t)cache_ttl(session->ctx, expires));
    }
}

void meta_put_answers(struct session *session, const struct request *request, unsigned first,
                      const struct meta_facts *facts) {
    uint64_t expires = facts->earlier_expires;
    for (unsigned i = first; i < request->arg_count; i++) {
        char letter = request->args[i].at[0];
        if (letter == 'O') {
            session_put(session, STR(" "));
            session_put(session, request->args[i]);
        } else if (letter == 'k') {
            put_key(&session->reply->bytes, request, facts->item);
        } else if (letter == 'T' && facts->item) {
            expires = facts->item->expires;
        } else if (facts->item && facts->letters & META_BIT(letter)) {
            put_fact(session, letter, facts->item, expires);
        }
    }
}
