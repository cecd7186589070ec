#include "jpeg_header.h"

enum {
    MARKER = 0xFF,
    BASELINE_FRAME = 0xC0,
    PROGRESSIVE_FRAME = 0xC2,
    HUFFMAN_TABLES = 0xC4,
    START_OF_IMAGE = 0xD8,
    END_OF_IMAGE = 0xD9,
    START_OF_SCAN = 0xDA,
    QUANTIZATION_TABLES = 0xDB,
    RESTART_INTERVAL = 0xDD,
    FIRST_APPLICATION = 0xE0,
    ADOBE = 0xEE,
    LAST_APPLICATION = 0xEF,
    COMMENT = 0xFE,
};

static i64 big_endian(const uint8_t *bytes) { return bytes[0] << 8 | bytes[1]; }

static JpegSize frame_size(const uint8_t *frame, i64 nbytes) {
    const int components = nbytes >= 6 ? frame[5] : 0;
    if ((components != 1 && components != 3) || nbytes != 6 + 3 * components || frame[0] != 8)
        return (JpegSize){0};
    /* Components that are named R, G and B hold just those. */
    if (components == 3 && frame[6] == 'R') return (JpegSize){0};
    return (JpegSize){big_endian(frame + 3), big_endian(frame + 1)};
}

/* Adobe's segment says whether the colours are YCbCr, which is its transform 1. */
static bool is_harmless(int marker, const uint8_t *segment, i64 nbytes) {
    if (marker == ADOBE) return nbytes >= 12 && segment[11] == 1;
    return (marker >= FIRST_APPLICATION && marker <= LAST_APPLICATION) || marker == COMMENT ||
           marker == HUFFMAN_TABLES || marker == QUANTIZATION_TABLES || marker == RESTART_INTERVAL;
}

JpegSize plain_jpeg_size(const uint8_t *bytes, i64 nbytes) {
    const JpegSize none = {0};
    /* A GPU would fill in the rest of a file that has been cut short, and say nothing. */
    if (nbytes < 4 || big_endian(bytes) != (MARKER << 8 | START_OF_IMAGE) ||
        big_endian(bytes + nbytes - 2) != (MARKER << 8 | END_OF_IMAGE))
        return none;
    JpegSize size = none;
    for (i64 at = 2; at + 4 <= nbytes && bytes[at] == MARKER;) {
        const int marker = bytes[at + 1];
        const uint8_t *segment = bytes + at + 4;
        const i64 segment_bytes = big_endian(bytes + at + 2) - 2;
        if (segment_bytes < 0 || (at += 4 + segment_bytes) > nbytes) return none;
        if (marker == START_OF_SCAN) return size;
        if (marker >= BASELINE_FRAME && marker <= PROGRESSIVE_FRAME && !size.width) {
            size = frame_size(segment, segment_bytes);
            if (!size.width || !size.height) return none;
        } else if (!is_harmless(marker, segment, segment_bytes)) {
            return none;
        }
    }
    return none;
}
