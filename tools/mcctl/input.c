#include "tools/mcctl/input.h"

#include <ctype.h>

#include "tools/mcctl/console.h"

struct str next_typed_line(struct str *text) {
    *text = str_trim(str_starts_with(*text, BYTE_ORDER_MARK) ? str_skip(*text, BYTE_ORDER_MARK.len)
                                                             : *text);
    struct str line = {text->at, 0};
    while (line.len < text->len && line.at[line.len] != '\r' && line.at[line.len] != '\n')
        line.len++;
    *text = str_skip(*text, line.len);
    return str_trim(line);
}

bool has_control_byte(struct str text) {
    for (size_t i = 0; i < text.len; i++)
        if (iscntrl((unsigned char)text.at[i]))
            return true;
    return false;
}

void check_key(struct str key) {
    if (key.len == 0 || key.len > MAX_KEY)
        die("bad key '%s': it has %zu bytes, not 1 to %d", printable(key), key.len, MAX_KEY);
}
