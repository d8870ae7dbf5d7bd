#include "bundle/tar_header.h"

#include <string.h>
#include <sys/sysmacros.h>
#include <tar.h>

#define GNU_MAGIC "ustar  "
#define POSIX_MAGIC "ustar\0" TVERSION
#define LONG_NAME_TYPE 'L'
#define LONG_LINK_TYPE 'K'
#define GLOBAL_TYPE 'g'
#define CONTINUED_TYPE 'M'

typedef struct {
    char name[100], mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8], type, link[100], magic[8];
    char user[32], group[32], major[8], minor[8], unused[167];
} Header;
static_assert(sizeof(Header) == TAR_BLOCK, "a header is one block");

// Octal where that fits, and base 256 otherwise.
static void put_number(char *field, size_t width, int64_t value) {
    if (value >= 0 && value < (int64_t)1 << 3 * (width - 1)) {
        for (size_t i = width - 1; i--; value >>= 3) field[i] = (char)('0' + (value & 7));
        return;
    }
    for (size_t i = width; i--; value >>= 8) field[i] = (char)(value & 0xff);
    field[0] |= (char)0x80;
}

static unsigned checksum_of(const Header *header) {
    unsigned sum = sizeof header->checksum * ' ';
    for (size_t i = 0; i < sizeof *header; i++) sum += ((const uint8_t *)header)[i];
    for (size_t i = 0; i < sizeof header->checksum; i++) sum -= (uint8_t)header->checksum[i];
    return sum;
}

bool tar_header_detect(const uint8_t block[TAR_BLOCK]) {
    const Header *header = (const Header *)block;
    char stored[sizeof header->checksum + 1] = "";
    return strtoul(memcpy(stored, header->checksum, sizeof header->checksum), NULL, 8) == checksum_of(header);
}

bool tar_header_continues(const uint8_t block[TAR_BLOCK]) {
    return ((const Header *)block)->type == CONTINUED_TYPE && tar_header_detect(block);
}

static void append(GByteArray *blocks, Header *header, const char *magic, mode_t mode, uint64_t size,
                   int64_t mtime) {
    memcpy(header->magic, magic, sizeof header->magic);
    put_number(header->mode, sizeof header->mode, mode & 07777);
    put_number(header->uid, sizeof header->uid, 0);
    put_number(header->gid, sizeof header->gid, 0);
    put_number(header->size, sizeof header->size, (int64_t)size);
    put_number(header->mtime, sizeof header->mtime, mtime);
    memset(header->checksum, ' ', sizeof header->checksum);
    put_number(header->checksum, sizeof header->checksum - 1, checksum_of(header));
    header->checksum[sizeof header->checksum - 2] = 0;
    g_byte_array_append(blocks, (const uint8_t *)header, sizeof *header);
}

static void put_text(GByteArray *blocks, char *field, size_t width, const char *text, char long_type) {
    static const uint8_t zeros[TAR_BLOCK];
    size_t length = strlen(text);
    memcpy(field, text, MIN(length, width));
    if (length <= width) return;
    append(blocks, &(Header){.name = "././@LongLink", .type = long_type}, GNU_MAGIC, 0644, length + 1, 0);
    g_byte_array_append(blocks, (const uint8_t *)text, (guint)length);
    g_byte_array_append(blocks, zeros, (guint)(tar_padded(length + 1) - length));
}

static char type_of(const Member *member) {
    switch (member->link ? 0 : member->mode & S_IFMT) {
    case S_IFREG: return REGTYPE;
    case S_IFDIR: return DIRTYPE;
    case S_IFLNK: return SYMTYPE;
    case S_IFIFO: return FIFOTYPE;
    case S_IFCHR: return CHRTYPE;
    case S_IFBLK: return BLKTYPE;
    default: return LNKTYPE;
    }
}

void tar_header_append(GByteArray *blocks, const Member *member) {
    Header header = {.type = type_of(member)};
    const char *link = member->link ? member->link : member->target;
    g_autofree char *directory = header.type == DIRTYPE ? g_strconcat(member->path, "/", NULL) : NULL;
    if (link) put_text(blocks, header.link, sizeof header.link, link, LONG_LINK_TYPE);
    put_text(blocks, header.name, sizeof header.name, directory ? directory : member->path, LONG_NAME_TYPE);
    if (header.type == CHRTYPE || header.type == BLKTYPE) {
        put_number(header.major, sizeof header.major, major(member->at));
        put_number(header.minor, sizeof header.minor, minor(member->at));
    }
    append(blocks, &header, GNU_MAGIC, member->mode, header.type == REGTYPE ? member->size : 0,
           member->mtime.tv_sec);
}

void tar_header_append_global(GByteArray *blocks, uint64_t size) {
    append(blocks, &(Header){.name = "pax_global_header", .type = GLOBAL_TYPE}, POSIX_MAGIC, 0644, size, 0);
}
