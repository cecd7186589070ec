/* Fillers: Python functions that supply the bytes of a file which C cannot read by itself.
 *
 * A filler is the address of a tuple. That holds a function of an offset, a size and the address of
 * a buffer, and a dict that gets the function's exception under the offset. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Call once, with the GIL. False, with an exception set, if it fails. */
bool prepare_fillers(void);

/* Takes the GIL, which the caller must not hold. False if the filler raised. */
bool call_filler(int64_t filler, int64_t offset, int64_t nbytes, uint8_t *buffer);
