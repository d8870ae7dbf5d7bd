// Decodes a gzip file from start to end, in pieces that end at deflate blocks where they can. A thread
// works ahead of the caller, which is left free to check and index them.
#pragma once

#include "source/inflater.h"

#define GZIP_LARGEST_PIECE (640 * KIB)
#define GZIP_TRAILER_SIZE 8

typedef enum { PIECE_STARTS_MEMBER, PIECE_STARTS_BLOCK, PIECE_CONTINUES } PieceStart;

typedef struct {
    const uint8_t *data; // with the GZIP_WINDOW bytes that were decoded before it in front
    uint32_t size;       // if it starts a block, no less than GZIP_WINDOW unless it ends the member
    PieceStart start;
    uint64_t first_bit, end; // in the file; `end` counts bytes, and leaves a trailer out
    bool ends_member;
    bool damaged;              // an error follows
    uint32_t crc, member_size; // from the trailer
} GzipPiece;

typedef struct GzipStream GzipStream;

bool gzip_detect(const uint8_t *head, size_t length);
GzipStream *gzip_stream_new(Source *file);
// The piece is valid until the next call, and NULL at the end. Like gzip, it ignores what follows the last
// member.
bool gzip_stream_next(GzipStream *stream, const GzipPiece **piece, GError **error);
void gzip_stream_free(GzipStream *stream);
