/* A quicker way to the item index of a shuffled window whose offsets are in memory.
 *
 * The window's rows are first gone through in their stored order, and each gets a word with its
 * segment, its first item and its length. Shuffling then takes one load for each position. */
#pragma once

#include "walk.h"

/* Do as `index_items` does, or return false: if this would not pay, if the words are too short or
 * there is no memory for them, or if any offset in the window is wrong. */
bool index_window(const Layout *layout, const Column *offsets, size_t threads);
