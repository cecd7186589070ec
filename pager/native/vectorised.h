/* Marks a function whose loops the compiler is also to build with wider vector instructions. */
#pragma once

#include <limits.h> /* which says whether the C library is glibc */

#if defined(__x86_64__) && defined(__GLIBC__) && __has_attribute(target_clones) &&                 \
    !defined(__SANITIZE_THREAD__)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
/* Not for floats, whose rounding would then depend on the processor: AVX-512 fuses operations. */
#define INTEGERS_VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define VECTORISED
#define INTEGERS_VECTORISED
#endif
