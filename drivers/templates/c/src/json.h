// Just enough JSON to read a config and a handle. It does not validate, but it never reads past
// the end of the text.

#ifndef JSON_H
#define JSON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Text that begins with a value.
typedef struct {
    const uint8_t *at;
    const uint8_t *end;
} json_t;

json_t json_of(const uint8_t *text, size_t length);

// False if `object` is not one, or lacks `key`.
bool json_member(json_t object, const char *key, json_t *value);

// Takes the next item off a list. False when there are no more.
bool json_next_item(json_t *list, json_t *item);

// Decodes a string into UTF-8 on the heap, with no terminator. False if `value` is not one.
bool json_string(json_t value, uint8_t **text, size_t *length);

#endif
