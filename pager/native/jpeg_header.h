/* Tells the JPEGs that a GPU decodes as Pillow does from all other files. */
#pragma once

#include <stdint.h>

#include "shared.h"

typedef struct {
    i64 width, height;
} JpegSize;

/* Returns the size of a JPEG that is complete, has 8 bits and Huffman codes, and is grey or YCbCr.
 * Any other bytes give a size of 0. */
JpegSize plain_jpeg_size(const uint8_t *bytes, i64 nbytes);
