/* Short work that the caller waits for, spread over threads that end with it. */
#pragma once

#include "file.h"
#include "shared.h"

typedef Outcome Task(void *argument, size_t number);

/* Run the tasks below `count` on up to `threads`, the caller's included. The outcome has the bytes
 * that all have read, and the fault of the lowest that failed; no task starts after a fault. */
Outcome in_parallel(size_t threads, size_t count, Task *task, void *argument);

/* Replace each task's total by the sum of those of the tasks before it. */
void totals_to_starts(i64 *totals, size_t count);
