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

char *text_printable(const char *text) {
    GString *printable = g_string_sized_new(strlen(text));
    for (; *text; text++) {
        if (text[0] == '\xc2' && (uint8_t)text[1] >= 0x80 && (uint8_t)text[1] < 0xa0) // a C1 control in UTF-8
            g_string_append_printf(printable, "\\xc2\\x%02x", (uint8_t) * ++text);
        else if (g_ascii_iscntrl(*text))
            g_string_append_printf(printable, "\\x%02x", *text);
        else
            g_string_append_c(printable, *text);
    }
    return g_string_free(printable, false);
}

json_t *text_to_json(const char *text) {
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    return json_string(valid);
}
