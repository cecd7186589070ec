#include "pins.h"

/* Holding counts itself and then looks for a close, and closing does the reverse. With one order
 * for all of that, at least one of the two sees the other. */
#define ORDER __ATOMIC_SEQ_CST

bool pins_hold(Pins *pins) {
    if (__atomic_load_n(&pins->closed, ORDER)) return false;
    __atomic_add_fetch(&pins->users, 1, ORDER);
    if (!__atomic_load_n(&pins->closed, ORDER)) return true;
    pins_let_go(pins);
    return false;
}

void pins_let_go(Pins *pins) { __atomic_sub_fetch(&pins->users, 1, ORDER); }

bool pins_close(Pins *pins) {
    __atomic_store_n(&pins->closed, 1, ORDER);
    return !__atomic_load_n(&pins->users, ORDER);
}

void pins_want(Pins *pins, int64_t offset, int64_t nbytes) {
    const int64_t last = nbytes ? (offset + nbytes - 1) / pins->piece_bytes : -1;
    for (int64_t at = offset / pins->piece_bytes; at <= last && at < pins->pieces; at++) {
        uint8_t unused = PIECE_UNUSED;
        __atomic_compare_exchange_n(&pins->states[at], &unused, PIECE_WANTED, false, ORDER, ORDER);
    }
}

int64_t pinned_bytes(const Pins *pins, int64_t offset, int64_t nbytes) {
    int64_t at = offset / pins->piece_bytes;
    for (; at < pins->pieces && __atomic_load_n(&pins->states[at], ORDER) == PIECE_PINNED; at++)
        if ((at + 1) * pins->piece_bytes - offset >= nbytes) return nbytes;
    return at * pins->piece_bytes > offset ? at * pins->piece_bytes - offset : 0;
}
