/* Fillers: Python functions that supply the bytes of a file which C cannot read by itself.
 *
 * A filler is the address of a tuple. That holds a function of an offset, a size and the address of
 * a buffer, and a dict that gets the function's exception under the offset. The function either
 * fills the buffer and returns None, or returns an object that has those bytes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Call once, with the GIL. False, with an exception set, if it fails. */
bool prepare_fillers(void);

/* Puts the filler's bytes into the buffer. If they are there already, `bytes` is the buffer. */
typedef void Deliver(void *argument, const uint8_t *bytes);

/* Takes the GIL, which the caller must not hold. False if the filler raised. */
bool call_filler(int64_t filler, int64_t offset, int64_t nbytes, uint8_t *buffer, Deliver *deliver,
                 void *argument);
