/* Resizes and flips one picture on the host, with the filter that resize.cu has. */
#pragma once

#include <stdint.h>

#include "picture.h"

/* The picture's pixels are rows of four bytes each, the last of which is ignored. `planes` gets the
 * shape (3, height, width). Returns false if memory is short. */
bool resize_on_host(const Picture *picture, uint8_t *planes, int height, int width);
