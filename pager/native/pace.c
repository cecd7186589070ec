#include "pace.h"

#define FEWEST_TRIALS 3 /* before the other way is tried again */
#define MOST_TRIALS 48
#define MARGIN 1.05 /* by which streaming must win */
#define DECAY 0.2   /* of a way's speed towards that of a slower trial */

void pace_discard(Pace *pace) { pace->nbytes = pace->link_ns = pace->starved_ns = 0; }

static void end_trial(Pace *pace) {
    const size_t ns = pace->link_ns + pace->starved_ns + 1;
    /* Staging can slow the link itself, so even a busy one has the other way tried at times. */
    const bool may_gain = pace->starved_ns >= ns / 16 || pace->streak >= MOST_TRIALS;
    /* A trial lasts milliseconds, and chance makes it slow far more often than fast. */
    double *speed = &pace->speeds[pace->streaming];
    const double latest = (double)pace->nbytes / (double)ns;
    *speed = pace->streak && latest < *speed ? *speed + (latest - *speed) * DECAY : latest;
    bool streaming = pace->speeds[true] > MARGIN * pace->speeds[false];
    if (pace->trials_until_stale)
        pace->trials_until_stale--;
    else
        streaming = !pace->streaming && may_gain;
    /* One slow trial of plain reads may be chance, so streaming has to prove itself a few times. */
    if (!pace->streaming && !streaming) pace->patience = 0;
    pace->streak = streaming == pace->streaming ? pace->streak + 1 : 0;
    if (!pace->streak) {
        if (streaming) pace->patience = pace->patience ? 4 * pace->patience : FEWEST_TRIALS;
        if (pace->patience > MOST_TRIALS) pace->patience = MOST_TRIALS;
        pace->streaming = streaming;
        pace->trials_until_stale = streaming ? pace->patience : MOST_TRIALS;
        pace->unsettled_bytes = pace->trial_bytes / 2;
    }
    pace_discard(pace);
}

void pace_count(Pace *pace, size_t nbytes, size_t link_ns, size_t starved_ns) {
    if (pace->unsettled_bytes) {
        pace->unsettled_bytes -= nbytes < pace->unsettled_bytes ? nbytes : pace->unsettled_bytes;
        return;
    }
    pace->nbytes += nbytes, pace->link_ns += link_ns, pace->starved_ns += starved_ns;
    if (pace->trial_bytes && pace->nbytes >= pace->trial_bytes) end_trial(pace);
}
