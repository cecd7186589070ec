#include "resize.h"

#include <stdlib.h>

#include "vectorised.h"

typedef float Colour __attribute__((vector_size(16)));

/* Writes the weights of the taps, scaled so that their sum is one. */
static void weigh(const Taps *taps, float *weights) {
    float sum = 0;
    for (int at = 0; at < taps->count; at++) sum += weights[at] = weight_of(taps, at);
    for (int at = 0; at < taps->count; at++) weights[at] /= sum;
}

/* The most taps that any pixel has along a side. */
static size_t most_taps(const Side *side, int count) {
    return (size_t)(2 * (side->stop - side->start) / count) + 4;
}

/* Blends the rows under a row of the result. That vectorises well, so it comes first. */
VECTORISED static void blend_rows(const uint8_t *restrict row, i64 row_bytes, const float *weights,
                                  int count, float *restrict line, i64 nbytes) {
    for (i64 at = 0; at < nbytes; at++) line[at] = weights[0] * row[at];
    for (int tap = 1; tap < count; tap++) {
        row += row_bytes;
        for (i64 at = 0; at < nbytes; at++) line[at] += weights[tap] * row[at];
    }
}

static void blend_columns(const Colour *line, const Taps *taps, const float *weights, size_t stride,
                          uint8_t *restrict row, int width, i64 area) {
    typedef int Whole __attribute__((vector_size(16)));
    for (int x = 0; x < width; x++, weights += stride) {
        Colour sum = {0.5f, 0.5f, 0.5f, 0.5f};
        for (int at = 0; at < taps[x].count; at++) sum += weights[at] * line[taps[x].first + at];
        const Whole whole = __builtin_convertvector(sum, Whole);
        for (int colour = 0; colour < 3; colour++) row[colour * area + x] = (uint8_t)whole[colour];
    }
}

bool resize_on_host(const Picture *picture, uint8_t *planes, int height, int width) {
    const size_t stride = most_taps(&picture->across, width);
    const size_t across_weights = stride * (size_t)width;
    Colour *line = aligned_alloc(sizeof(Colour), sizeof(Colour) * (size_t)picture->width);
    Taps *across = malloc(sizeof(Taps) * (size_t)width);
    float *weights = malloc(sizeof(float) * (across_weights + most_taps(&picture->down, height)));
    const bool has_memory = line && across && weights;
    i64 first = picture->width, stop = 0; /* the columns that have any weight */
    for (int x = 0; has_memory && x < width; x++) {
        across[x] = taps_of(&picture->across, picture->flip ? width - 1 - x : x, width);
        weigh(&across[x], weights + stride * (size_t)x);
        first = least(first, across[x].first);
        stop = -least(-stop, -across[x].first - across[x].count);
    }
    for (int y = 0; has_memory && y < height; y++) {
        const Taps down = taps_of(&picture->down, y, height);
        const uint8_t *row = (uint8_t *)picture->pixels + 4 * (down.first * picture->width + first);
        weigh(&down, weights + across_weights);
        blend_rows(row, 4 * picture->width, weights + across_weights, down.count,
                   (float *)(line + first), 4 * (stop - first));
        blend_columns(line, across, weights, stride, planes + (i64)y * width, width,
                      (i64)height * width);
    }
    free(line), free(across), free(weights);
    return has_memory;
}
