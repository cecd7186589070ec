/* A picture on its way from a JPEG to a row of a batch. The resizing kernel shares this. */
#ifndef PAGER_PICTURE_H
#define PAGER_PICTURE_H

#include "shared.h"

/* One axis of a box, as pager/images/boxes.py has it. */
typedef struct {
    double start, stop; /* what the result covers, in the picture's pixels */
    double low, high;   /* whole numbers: no pixel outside these has any weight */
} Side;

typedef struct {
    i64 jpeg, jpeg_bytes; /* on the host */
    i64 width, height;
    i64 row; /* of the batch */
    i64 flip;
    Side across, down;
    i64 pixels; /* where it has been decoded to, as rows of RGB; 0 if it was refused */
} Picture;

#endif
