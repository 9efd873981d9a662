#include "json.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

// The next byte that is not white space, or 0 at the end.
static uint8_t peek(json_t *json) {
    while (json->at < json->end && isspace(*json->at)) json->at++;
    return json->at < json->end ? *json->at : 0;
}

static bool take(json_t *json, uint8_t wanted) {
    if (peek(json) != wanted) return false;
    json->at++;
    return true;
}

// Moves to the `,`, `:`, `]` or `}` that follows the value.
static void skip_value(json_t *json) {
    size_t depth = 0;
    bool quoted = false;
    for (; json->at < json->end; json->at++) {
        uint8_t byte = *json->at;
        if (byte == '"') {
            quoted = !quoted;
        } else if (quoted) {
            if (byte == '\\' && json->at + 1 < json->end) json->at++;
        } else if (byte == '[' || byte == '{') {
            depth++;
        } else if (byte == ']' || byte == '}') {
            if (depth == 0) return;
            depth--;
        } else if (depth == 0 && (byte == ',' || byte == ':')) {
            return;
        }
    }
}

static bool take_hex(json_t *json, uint32_t *unit) {
    char digits[5] = {0};
    for (size_t i = 0; i < 4; i++) {
        if (json->at == json->end || !isxdigit(*json->at)) return false;
        digits[i] = (char)*json->at++;
    }
    *unit = strtoul(digits, NULL, 16);
    return true;
}

// Reads what follows a backslash.
static bool take_escape(json_t *json, uint32_t *code) {
    static const char LETTERS[] = "\"\\/bfnrt";
    static const char MEANINGS[] = "\"\\/\b\f\n\r\t";
    if (json->at == json->end) return false;
    uint8_t letter = *json->at++;
    if (letter != 'u') {
        const char *found = memchr(LETTERS, letter, sizeof LETTERS - 1);
        if (found) *code = (uint8_t)MEANINGS[found - LETTERS];
        return found != NULL;
    }
    if (!take_hex(json, code)) return false;
    if (*code < 0xD800 || *code > 0xDFFF) return true;

    uint32_t low;
    if (*code > 0xDBFF || !take(json, '\\') || !take(json, 'u')) return false;
    if (!take_hex(json, &low) || low < 0xDC00 || low > 0xDFFF) return false;
    *code = 0x10000 + ((*code - 0xD800) << 10) + (low - 0xDC00);
    return true;
}

static size_t put_utf8(uint32_t code, uint8_t *out) {
    static const uint8_t LEADS[] = {0x00, 0xC0, 0xE0, 0xF0};
    size_t trailing = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    for (size_t i = trailing; i > 0; i--, code >>= 6) out[i] = 0x80 | (code & 0x3F);
    out[0] = LEADS[trailing] | code;
    return trailing + 1;
}

json_t json_of(const uint8_t *text, size_t length) { return (json_t){text, text + length}; }

bool json_member(json_t object, const char *key, json_t *value) {
    if (!take(&object, '{')) return false;
    do {
        uint8_t *name;
        size_t length;
        if (!json_string(object, &name, &length)) return false;
        skip_value(&object);
        if (!take(&object, ':')) return false;
        if (length == strlen(key) && memcmp(name, key, length) == 0) {
            *value = object;
            return true;
        }
        skip_value(&object);
    } while (take(&object, ','));
    return false;
}

bool json_next_item(json_t *list, json_t *item) {
    if (!(take(list, '[') || take(list, ',')) || peek(list) == ']') return false;
    *item = *list;
    skip_value(list);
    return true;
}

bool json_string(json_t value, uint8_t **text, size_t *length) {
    json_t after = value;
    skip_value(&after);
    if (peek(&value) != '"') return false;
    // Decoding never makes a string longer.
    uint8_t *out = malloc(after.at - value.at);
    if (!out) abort();
    *text = out;
    for (value.at++; value.at < after.at;) {
        uint32_t code = *value.at++;
        if (code == '"') {
            *length = out - *text;
            return true;
        }
        if (code != '\\') {
            *out++ = code;
        } else if (take_escape(&value, &code)) {
            out += put_utf8(code, out);
        } else {
            break;
        }
    }
    return false;
}
