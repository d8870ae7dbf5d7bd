#include "base/whole.h"

#include "base/io.h"
#include "base/limits.h"
#include "base/text.h"

static GString *fail_too_large(uint64_t limit, GError **error) {
    g_autofree char *size = text_format_size(limit);
    return fail_null(error, EFBIG, "it is larger than the limit of %s", size);
}

GString *whole_stream(int fd, uint64_t limit, GError **error) {
    g_autoptr(GString) text = g_string_new("");
    char buffer[64 * KIB];
    for (ssize_t got; (got = read(fd, buffer, sizeof buffer));) {
        if (got < 0 && errno != EINTR) return fail_errno_null(error, "cannot read");
        if (got > 0) g_string_append_len(text, buffer, got);
        if (text->len > limit) return fail_too_large(limit, error);
    }
    return g_steal_pointer(&text);
}

GString *whole_file(int dir_fd, const char *path, uint64_t limit, GError **error) {
    g_auto(Fd) fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status)) return fail_errno_null(error, "cannot read");
    return (uint64_t)status.st_size > limit ? fail_too_large(limit, error) : whole_stream(fd, limit, error);
}

void whole_to_utf8(GString *text) {
    static const char mark[] = "\ufeff";
    size_t length;
    bool utf16 = g_str_has_prefix(text->str, "\xff\xfe") || g_str_has_prefix(text->str, "\xfe\xff");
    g_autofree char *converted =
        utf16 ? g_convert(text->str, (gssize)text->len, "UTF-8", "UTF-16", NULL, &length, NULL) : NULL;
    if (converted) g_string_append_len(g_string_truncate(text, 0), converted, (gssize)length);
    if (g_str_has_prefix(text->str, mark)) g_string_erase(text, 0, sizeof mark - 1);
}
