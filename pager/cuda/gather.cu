// Copies spans of bytes at any alignment. Each block of 256 threads takes one tile of one span.

constexpr unsigned LAUNCH_SPANS = 32;  // these and the structs are as in gather.c
constexpr unsigned TILE_BYTES = 16384;
constexpr unsigned THREADS = 256;

struct Span {
    const char *source;
    char *target;
    size_t nbytes;
};

struct Launch {
    Span spans[LAUNCH_SPANS];
    unsigned first_tile[LAUNCH_SPANS];
    unsigned count;
};

// Source and target are equally far from a multiple of the word's size.
template <typename Word>
__device__ void copy_tile(const char *__restrict__ source, char *__restrict__ target,
                          unsigned nbytes) {
    const unsigned head = min(nbytes, (unsigned)((0 - (size_t)source) % sizeof(Word)));
    const unsigned words = (nbytes - head) / sizeof(Word);
    const unsigned tail = head + words * sizeof(Word);
    const Word *from = reinterpret_cast<const Word *>(source + head);
    Word *to = reinterpret_cast<Word *>(target + head);
#pragma unroll 4
    for (unsigned at = threadIdx.x; at < words; at += THREADS) to[at] = from[at];
    if (threadIdx.x < head) target[threadIdx.x] = source[threadIdx.x];
    if (tail + threadIdx.x < nbytes) target[tail + threadIdx.x] = source[tail + threadIdx.x];
}

extern "C" __global__ void __launch_bounds__(THREADS) gather(const Launch launch) {
    unsigned at = 0;
    while (at + 1 < launch.count && launch.first_tile[at + 1] <= blockIdx.x) at++;
    const Span span = launch.spans[at];
    const size_t start = (size_t)(blockIdx.x - launch.first_tile[at]) * TILE_BYTES;
    const unsigned nbytes = (unsigned)min(span.nbytes - start, (size_t)TILE_BYTES);
    const char *source = span.source + start;
    char *target = span.target + start;
    const size_t skew = (size_t)source ^ (size_t)target;
    if (skew % 16 == 0)
        copy_tile<uint4>(source, target, nbytes);
    else if (skew % 4 == 0)
        copy_tile<unsigned>(source, target, nbytes);
    else
        copy_tile<char>(source, target, nbytes);
}
