#include "mount/wire.h"

#include "base/limits.h"

#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

socklen_t wire_address(dev_t device, struct sockaddr_un *address) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "bundlefs/%u:%u",
                          major(device), minor(device));
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

bool wire_send(int fd, const char *const *fields) {
    uint32_t size = 0;
    g_autoptr(GString) message = g_string_new_len((char *)&size, sizeof size);
    for (; *fields; fields++) g_string_append_len(message, *fields, (gssize)strlen(*fields) + 1);
    size = (uint32_t)(message->len - sizeof size);
    memcpy(message->str, &size, sizeof size);
    return TEMP_FAILURE_RETRY(send(fd, message->str, message->len, MSG_NOSIGNAL)) == (ssize_t)message->len;
}

static bool receive_all(int fd, void *buffer, size_t size) {
    return TEMP_FAILURE_RETRY(recv(fd, buffer, size, MSG_WAITALL)) == (ssize_t)size;
}

char **wire_receive(int fd) {
    uint32_t size;
    if (!receive_all(fd, &size, sizeof size) || !size || size > LIMIT_CONTROL_REQUEST) return NULL;
    g_autofree char *text = g_malloc(size);
    if (!receive_all(fd, text, size) || text[size - 1]) return NULL;
    g_autoptr(GStrvBuilder) fields = g_strv_builder_new();
    for (const char *field = text; field < text + size; field += strlen(field) + 1)
        g_strv_builder_add(fields, field);
    return g_strv_builder_end(fields);
}
