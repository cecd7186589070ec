// CRC32C of consecutive 4 KiB sectors: one warp per sector, 32 sectors per block of 256 threads.
//
// A CRC is linear, so each lane sums its own words (every 32nd, which makes the loads coalesce) as
// if the others were zero, and the lanes' results are XORed. Polynomials are bit-reversed: the top
// bit is x^0.

constexpr unsigned POLYNOMIAL = 0x82F63B78u;
constexpr unsigned SECTOR_WORDS = 1024;
constexpr unsigned SECTORS_PER_BLOCK = 32;  // as in pump.c
constexpr unsigned THREADS = 256;
constexpr unsigned WARP = 32;

__host__ __device__ constexpr unsigned multiply(unsigned a, unsigned b) {
    unsigned product = 0;
    for (int bit = 31; bit >= 0; bit--) {
        product ^= (0u - ((a >> bit) & 1u)) & b;
        b = (b >> 1) ^ ((0u - (b & 1u)) & POLYNOMIAL);
    }
    return product;
}

struct Tables {
    unsigned to_end[WARP];    // carries a lane's last word to the end of the sector
    unsigned stride[4][256];  // carries each byte of a state past 32 words
};

__host__ __device__ constexpr Tables make_tables() {
    Tables tables = {};
    unsigned power = 0x80000000u;
    for (int lane = WARP - 1; lane >= 0; lane--)
        tables.to_end[lane] = power = multiply(power, POLYNOMIAL);  // POLYNOMIAL is x^32
    for (unsigned part = 0; part < 4; part++)
        for (unsigned byte = 1; byte < 256; byte++) {
            unsigned low = byte & (0u - byte);
            tables.stride[part][byte] =
                low == byte ? multiply(byte << (8 * part), power)
                            : tables.stride[part][low] ^ tables.stride[part][byte ^ low];
        }
    return tables;
}

__device__ constexpr Tables TABLES = make_tables();

// `sums` is pinned host memory, so each block sends its results as one write.
extern "C" __global__ void __launch_bounds__(THREADS)
    checksum(const unsigned *__restrict__ data, unsigned sectors, unsigned *__restrict__ sums) {
    __shared__ unsigned stride[4][256];
    __shared__ unsigned results[SECTORS_PER_BLOCK];
    for (unsigned part = 0; part < 4; part++)
        stride[part][threadIdx.x] = TABLES.stride[part][threadIdx.x];
    __syncthreads();

    const unsigned lane = threadIdx.x % WARP;
    const unsigned first = blockIdx.x * SECTORS_PER_BLOCK;
    const unsigned count = min(SECTORS_PER_BLOCK, sectors - first);
    for (unsigned sector = threadIdx.x / WARP; sector < count; sector += THREADS / WARP) {
        const unsigned *words = data + (size_t)(first + sector) * SECTOR_WORDS + lane;
        unsigned state = words[0] ^ (lane == 0 ? 0xFFFFFFFFu : 0u);
#pragma unroll
        for (unsigned at = WARP; at < SECTOR_WORDS; at += WARP)
            state = words[at] ^ stride[0][state & 0xFF] ^ stride[1][(state >> 8) & 0xFF] ^
                    stride[2][(state >> 16) & 0xFF] ^ stride[3][state >> 24];
        state = multiply(state, TABLES.to_end[lane]);
        for (unsigned step = WARP / 2; step; step /= 2)
            state ^= __shfl_xor_sync(0xFFFFFFFFu, state, step);
        if (lane == 0) results[sector] = ~state;
    }
    __syncthreads();
    if (threadIdx.x < count) sums[first + threadIdx.x] = results[threadIdx.x];
}
