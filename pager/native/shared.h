/* For headers that are compiled both as C and, by NVRTC, as part of a kernel. */
#ifndef PAGER_SHARED_H
#define PAGER_SHARED_H

#ifdef __CUDACC__
#define SHARED __device__ __forceinline__
#else
#include <stdbool.h>
#include <string.h>
#define SHARED static inline __attribute__((always_inline))
#endif

typedef long long i64;
typedef unsigned long long u64;
typedef unsigned u32;

SHARED i64 least(i64 a, i64 b) { return a < b ? a : b; }

#endif
