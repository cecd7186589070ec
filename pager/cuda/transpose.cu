// Transposes a matrix of any strides into rows that start on 128 bytes, a tile to a block of
// threads. Rows are written up to their next multiple of 128 bytes, with zeros after their end.

#define THREADS 256
#define TILE_BYTES 256  // of a target row
#define TILE_COLUMNS 64

typedef long long i64;

struct Source {
    const char *start;
    i64 rows, columns, row_stride, column_stride;
};

// The tile holds target rows. Each is a word longer than it needs, so that they share no banks.
template <typename Element, typename Word>
__device__ __forceinline__ void move_tile(const Source &source, char *target, i64 pitch,
                                          char *tile) {
    constexpr int ROWS = TILE_BYTES / sizeof(Element), WORDS = TILE_BYTES / sizeof(Word);
    constexpr int LINE = TILE_BYTES + sizeof(Word), APART = THREADS / TILE_COLUMNS;
    constexpr int PACKED = sizeof(Word) / sizeof(Element), TURNS = WORDS / APART;
    const unsigned across = (source.columns + TILE_COLUMNS - 1) / TILE_COLUMNS;
    const i64 first_row = (i64)(blockIdx.x / across) * ROWS;
    const i64 first_column = (i64)(blockIdx.x % across) * TILE_COLUMNS;

    // All loads are issued before the first store, which hides their latency.
    const int column = threadIdx.x % TILE_COLUMNS, first_word = threadIdx.x / TILE_COLUMNS * TURNS;
    const i64 row = first_row + first_word * PACKED;
    const i64 left = first_column + column < source.columns ? source.rows - row : 0;
    const char *from =
        source.start + row * source.row_stride + (first_column + column) * source.column_stride;
    Element elements[TURNS * PACKED] = {};
    if (left >= TURNS * PACKED) {
#pragma unroll
        for (int at = 0; at < TURNS * PACKED; at++)
            elements[at] = __ldg((const Element *)(from + at * source.row_stride));
    } else {
#pragma unroll
        for (int at = 0; at < TURNS * PACKED; at++)
            if (at < left) elements[at] = __ldg((const Element *)(from + at * source.row_stride));
    }
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
        Word word;
        memcpy(&word, elements + turn * PACKED, sizeof word);
        ((Word *)(tile + column * LINE))[first_word + turn] = word;
    }
    __syncthreads();

    const int word = threadIdx.x % WORDS;
    const i64 byte = first_row * sizeof(Element) + word * sizeof(Word);
    if (byte >= ((source.rows * (i64)sizeof(Element) + 127) & -128)) return;
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
        const int line = threadIdx.x / WORDS + turn * (THREADS / WORDS);
        if (first_column + line < source.columns)
            *(Word *)(target + (first_column + line) * pitch + byte) =
                ((const Word *)(tile + line * LINE))[word];
    }
}

#define TRANSPOSE(size, Element, Word)                                                             \
    extern "C" __global__ void __launch_bounds__(THREADS)                                          \
        transpose##size(const char *start, i64 rows, i64 columns, i64 row_stride,                  \
                        i64 column_stride, char *target, i64 pitch) {                              \
        __shared__ Word tile[TILE_COLUMNS * (TILE_BYTES / sizeof(Word) + 1)];                      \
        move_tile<Element, Word>({start, rows, columns, row_stride, column_stride}, target, pitch, \
                                 (char *)tile);                                                    \
    }

TRANSPOSE(1, unsigned char, unsigned)
TRANSPOSE(2, unsigned short, unsigned)
TRANSPOSE(4, unsigned, unsigned)
TRANSPOSE(8, uint2, uint2)
TRANSPOSE(16, uint4, uint4)
