/* A picture on its way to a row of a batch, and the filter that resizes it on either device. */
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
    i64 pixels; /* where it has been decoded to; 0 if it was refused */
} Picture;

/* The pixels along one axis that make a pixel of the result. The filter is Pillow's bilinear one: a
 * triangle that widens as the picture shrinks. */
typedef struct {
    int first, count;
    float distance; /* of the first one from the centre, in half widths of the triangle */
    float step;
} Taps;

SHARED Taps taps_of(const Side *side, int at, int count) {
    const double scale = (side->stop - side->start) / count, reach = scale < 1 ? 1 : scale;
    const double centre = side->start + (at + 0.5) * scale;
    const double low = centre - reach + 0.5, high = centre + reach + 0.5;
    Taps taps;
    taps.first = (int)(low < side->low ? side->low : low);
    taps.count = (int)(high > side->high ? side->high : high) - taps.first;
    taps.step = 1 / (float)reach;
    taps.distance = (float)(taps.first + 0.5 - centre) * taps.step;
    return taps;
}

SHARED float weight_of(const Taps *taps, int at) {
    const float distance = taps->distance + (float)at * taps->step;
    const float weight = 1 - (distance < 0 ? -distance : distance);
    return weight < 0 ? 0 : weight;
}

#endif
