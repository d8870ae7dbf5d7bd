#include "base/text.h"

#include <string.h>

bool text_parse_size(const char *text, uint64_t *size, GError **error) {
    static const char units[] = "kmgt";
    size_t digits = strspn(text, "0123456789.");
    char *end;
    double value = g_ascii_strtod(text, &end);
    bool is_number = digits && end == text + digits;
    end += strspn(end, " ");
    const char *unit = *end ? strchr(units, g_ascii_tolower(*end)) : NULL;
    if (unit) {
        value *= (double)((uint64_t)1 << 10 * (unit - units + 1));
        end += g_ascii_strcasecmp(end + 1, "ib") ? 1 : 2;
    }
    if (!is_number || (*end && g_ascii_strcasecmp(end, "b")) || value >= (double)INT64_MAX)
        return fail(error, EINVAL, "'%s' is not a size; write it as 512K, 64M or 2G", text);
    *size = (uint64_t)value;
    return true;
}

char *text_format_size(uint64_t size) {
    g_autofree char *text = g_format_size_full(size, G_FORMAT_SIZE_IEC_UNITS);
    return g_str_to_ascii(text, "C"); // GLib puts a no-break space before the unit
}

// The bytes of the control character that `text` starts with, or 0. C1 controls take two in UTF-8.
static size_t control_size(const uint8_t *text) {
    return *text < ' ' || *text == 0x7f ? 1 : *text == 0xc2 && text[1] >= 0x80 && text[1] < 0xa0 ? 2 : 0;
}

char *text_printable(const char *text) {
    GString *printable = g_string_sized_new(strlen(text));
    for (const uint8_t *next = (const uint8_t *)text; *next;) {
        const uint8_t *start = next;
        while (!control_size(next)) next++;
        g_string_append_len(printable, (const char *)start, next - start);
        for (size_t size = *next ? control_size(next) : 0; size--;)
            g_string_append_printf(printable, "\\x%02x", *next++);
    }
    return g_string_free(printable, false);
}

bool text_is_plain_ascii(const char *text, size_t length) {
    const uint64_t ones = UINT64_MAX / 255;
    uint64_t found = 0; // in the top bit of each byte: it is below a space, or above a tilde
    size_t done = 0;
    for (uint64_t word; done + sizeof word <= length; done += sizeof word) {
        memcpy(&word, text + done, sizeof word);
        found |= (word - ' ' * ones) | (word + ones) | word;
    }
    while (done < length && g_ascii_isprint(text[done])) done++;
    return done == length && !(found & 0x80 * ones);
}

json_t *text_to_json(const char *text) {
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    return json_string(valid);
}
