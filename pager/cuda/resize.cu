// Crops, resizes and flips decoded pictures into a batch of shape (rows, 3, height, width).
//
// Their pixels are rows of RGB, and a thread makes one pixel of the result.
// This is also valid C, so that tests/lazy_driver.c can run it on the host.

#include "picture.h"

#ifdef __CUDACC__
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#define THREADS 256  // KERNEL_THREADS in gpu.h
#endif

#define TILE_PIXELS 256  // for each block of threads, also KERNEL_THREADS

// Works out the mean of each colour under the two triangles.
SHARED void filter(const Picture *picture, Taps across, Taps down, float *colours) {
    float red = 0, green = 0, blue = 0, all_across = 0, all_down = 0;
    for (int x = 0; x < across.count; x++) all_across += weight_of(&across, x);
    for (int y = 0; y < down.count; y++) {
        const unsigned char *pixel = (const unsigned char *)picture->pixels +
                                     3 * ((down.first + y) * picture->width + across.first);
        float line_red = 0, line_green = 0, line_blue = 0;
        for (int x = 0; x < across.count; x++, pixel += 3) {
            const float weight = weight_of(&across, x);
            line_red += weight * __ldg(pixel);
            line_green += weight * __ldg(pixel + 1);
            line_blue += weight * __ldg(pixel + 2);
        }
        const float weight = weight_of(&down, y);
        red += weight * line_red, green += weight * line_green, blue += weight * line_blue;
        all_down += weight;
    }
    const float scale = 1 / (all_across * all_down);
    colours[0] = red * scale, colours[1] = green * scale, colours[2] = blue * scale;
}

KERNEL resize(const Picture *pictures, unsigned char *batch, int height, int width) {
    const int area = height * width, tiles = (area - 1) / TILE_PIXELS + 1;
    const Picture *picture = pictures + blockIdx.x / tiles;
    if (!picture->pixels) return;
    const int first = blockIdx.x % tiles * TILE_PIXELS;
    for (int at = first + threadIdx.x; at < least(first + TILE_PIXELS, area); at += THREADS) {
        const int x = picture->flip ? width - 1 - at % width : at % width;
        float colours[3];
        filter(picture, taps_of(&picture->across, x, width),
               taps_of(&picture->down, at / width, height), colours);
        unsigned char *target = batch + 3 * picture->row * area + at;
        for (int colour = 0; colour < 3; colour++)
            target[colour * area] = (unsigned char)(colours[colour] + 0.5f);
    }
}
