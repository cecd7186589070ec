/* Reading a file mapping raises SIGBUS if the file was cut short or the disk fails. A guard turns
 * that into a result. Its handler is installed at first use, and passes other faults on. */
#pragma once

#include <stdbool.h>

/* False if another handler has replaced ours since, so that a fault would reach that one. */
bool guard_is_up(void);

/* Run `work`, which must take no lock and own nothing. False if it was ended by a fault. */
bool guarded(void (*work)(void *), void *argument);
