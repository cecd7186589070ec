/* The pieces of a file's mapping that are pinned, so that a GPU can read them by itself.
 *
 * Python pins pieces one by one, and unpins them all at once: it closes the Pins, and waits until
 * they have no users. Closed Pins never open again. Any thread may call these functions. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define PIECE_STATES(X)                                                                            \
    X(PIECE_UNUSED)                                                                                \
    X(PIECE_WANTED) /* a job has read from it */                                                   \
    X(PIECE_PINNED)

#define ENUMERATE(name) name,
enum { PIECE_STATES(ENUMERATE) };
#undef ENUMERATE

typedef struct Pins {
    int64_t mapping; /* where the host has the file's first byte */
    int64_t on_gpu;  /* where kernels have it */
    int64_t piece_bytes, pieces;
    uint8_t *states; /* of each piece */
    int64_t users, closed;
} Pins;

/* Keep the pinned pieces pinned until pins_let_go. False, with nothing held, if they are closed. */
bool pins_hold(Pins *pins);

void pins_let_go(Pins *pins);

/* Refuse new users. Returns whether all earlier ones have let go. */
bool pins_close(Pins *pins);

/* Ask for the pieces under a range of the file to be pinned. */
void pins_want(Pins *pins, int64_t offset, int64_t nbytes);

/* Count the bytes of a range that come before its first piece that is not pinned. */
int64_t pinned_bytes(const Pins *pins, int64_t offset, int64_t nbytes);
