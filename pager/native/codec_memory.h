/* The allocators that nvImageCodec is given, which also raise the priority of its streams.
 *
 * nvJPEG queues a short kernel for each picture. At the usual priority, each of those waits for a
 * whole kernel of the model. nvImageCodec makes its own streams, and shows them only to allocators.
 * It needs both kinds or neither. */
#pragma once

#include "gpu.h"
#include "nvimgcodec.h"

/* Enter the allocators among the parameters. They last as long as the process, since decoders share
 * what has been allocated. */
void use_own_allocators(NvExecutionParams *execution, const Gpu *gpu);
