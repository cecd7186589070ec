/* Decides by trial whether readers should use streaming copies (see file_read_bytes).
 *
 * With few or slow cores that gains speed, but where plain reads keep the link busy it loses a
 * quarter, as the bytes go through main memory once more. Which of the two holds differs between
 * hosts of one description. Not thread-safe. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    size_t trial_bytes; /* 0 never to stream */
    bool streaming;
    size_t streak;    /* earlier trials in a row of the same way */
    double speeds[2]; /* in the latest trials without and with streaming */
    unsigned trials_until_stale; /* of the way that is not in use */
    unsigned patience;           /* what that was when streaming last began */
    size_t unsettled_bytes;      /* may still have been read the other way */
    size_t nbytes, link_ns, starved_ns;
} Pace;

/* Count bytes that have landed, and the time that the link worked or waited for them. */
void pace_count(Pace *pace, size_t nbytes, size_t link_ns, size_t starved_ns);

/* Drop the current trial, since something else than reading and the link has held it up. */
void pace_discard(Pace *pace);
