/* Casts between element types, written once so that the CPU and a GPU give the same values.
 *
 * Integers wrap, and floats round to the nearest even. A float becomes an integer by dropping its
 * fraction, held within the integer's range, with 0 for NaN. Addresses are aligned to their type.
 */
#ifndef PAGER_CAST_H
#define PAGER_CAST_H

#include "shared.h"

#define FAMILIES(X)                                                                                \
    X(FAMILY_BOOL)                                                                                 \
    X(FAMILY_INT)                                                                                  \
    X(FAMILY_UINT)                                                                                 \
    X(FAMILY_FLOAT)                                                                                \
    X(FAMILY_COMPLEX)                                                                              \
    X(FAMILY_SMALL)      /* a float of 8 or 16 bits, with infinities and NaNs as in IEEE 754 */    \
    X(FAMILY_SMALL_FN)   /* no infinities; all ones is NaN */                                      \
    X(FAMILY_SMALL_FNUZ) /* no infinities; what would be negative zero is NaN */                   \
    X(FAMILY_POWER)      /* an exponent alone; never a target */

#define ENUMERATE_FAMILY(name) name,
enum { FAMILIES(ENUMERATE_FAMILY) };

typedef struct {
    unsigned char family, size;
    unsigned char fraction_bits, bias; /* of the small floats */
} Type;

typedef struct {
    u64 integer; /* for the first three families */
    double real, imaginary;
} Value;

SHARED bool same_type(Type a, Type b) {
    return a.family == b.family && a.size == b.size && a.fraction_bits == b.fraction_bits &&
           a.bias == b.bias;
}

SHARED double from_bits(u64 bits) {
    double value;
    memcpy(&value, &bits, 8);
    return value;
}

SHARED double power_of_two(int exponent) { return from_bits((u64)(exponent + 1023) << 52); }

/* CuPy compiles every kernel with -ftz=true, under which a plain cast would lose denormals. */
SHARED double to_double(float value) {
#ifdef __CUDACC__
    double result;
    asm("cvt.f64.f32 %0, %1;" : "=d"(result) : "f"(value));
    return result;
#else
    return value;
#endif
}

SHARED float to_float(double value) {
#ifdef __CUDACC__
    float result;
    asm("cvt.rn.f32.f64 %0, %1;" : "=f"(result) : "d"(value));
    return result;
#else
    return (float)value;
#endif
}

SHARED u64 load_bits(const void *from, int size) {
    if (size == 1) return *(const unsigned char *)from;
    if (size == 2) return *(const unsigned short *)from;
    return size == 4 ? *(const u32 *)from : *(const u64 *)from;
}

SHARED void store_bits(void *to, int size, u64 bits) {
    if (size == 1) *(unsigned char *)to = (unsigned char)bits;
    if (size == 2) *(unsigned short *)to = (unsigned short)bits;
    if (size == 4) *(u32 *)to = (u32)bits;
    if (size == 8) *(u64 *)to = bits;
}

SHARED double widen_small(Type type, u32 code) {
    const double nan = from_bits(0x7FF8ull << 48), infinity = from_bits(0x7FF0ull << 48);
    if (type.family == FAMILY_POWER) return code == 255 ? nan : power_of_two((int)code - 127);
    const u32 sign = 1u << (8 * type.size - 1), one = 1u << type.fraction_bits;
    const u32 magnitude = code & (sign - 1), exponent = magnitude >> type.fraction_bits;
    double value = (double)(int)(exponent ? one | (code & (one - 1)) : magnitude) *
                   power_of_two((int)(exponent ? exponent : 1) - type.bias - type.fraction_bits);
    if (type.family == FAMILY_SMALL && magnitude >= sign - one)
        value = magnitude == sign - one ? infinity : nan;
    if (type.family == FAMILY_SMALL_FN && magnitude == sign - 1) value = nan;
    if (type.family == FAMILY_SMALL_FNUZ && code == sign) value = nan;
    return code & sign ? -value : value;
}

SHARED u32 narrow_to_small(Type type, double value) {
    u64 bits;
    memcpy(&bits, &value, 8);
    const u32 top = 1u << (8 * type.size - 1), one = 1u << type.fraction_bits;
    const u32 sign = bits >> 63 ? top : 0;
    const int exponent = (int)(bits >> 52 & 0x7FF) - 1023 + type.bias;
    const int shift = (int)least(52 - type.fraction_bits + (exponent < 1 ? 1 - exponent : 0), 60);
    const u64 significand = (bits & ((1ull << 52) - 1)) | 1ull << 52;
    u32 code =
        (u32)((significand + (1ull << (shift - 1)) - 1 + (significand >> shift & 1)) >> shift);
    if (exponent > 1) code += (u32)(exponent - 1) << type.fraction_bits;
    if (type.family == FAMILY_SMALL_FNUZ) return code >= top ? top : code ? sign | code : 0;
    if (type.family == FAMILY_SMALL_FN) return sign | (code < top ? code : top - 1);
    if (value != value) return sign | (top - one) | one >> 1;
    return sign | (code < top - one ? code : top - one);
}

SHARED u64 truncate_to_integer(Type type, double value) {
    const int bits = 8 * type.size - (type.family == FAMILY_INT);
    const u64 most = ~0ull >> (64 - bits);
    if (value >= power_of_two(bits)) return most;
    if (type.family == FAMILY_UINT) return value > 0 ? (u64)value : 0;
    return value <= -power_of_two(bits) ? ~most : value == value ? (u64)(i64)value : 0;
}

SHARED Value load_value(Type type, const void *from) {
    Value value = {0, 0, 0};
    if (type.family <= FAMILY_UINT) {
        const int spare = 64 - 8 * type.size;
        value.integer = load_bits(from, type.size);
        if (type.family == FAMILY_BOOL) value.integer = value.integer != 0;
        if (type.family == FAMILY_INT)
            value.integer = (u64)((i64)(value.integer << spare) >> spare);
        value.real = type.family == FAMILY_INT ? (double)(i64)value.integer : (double)value.integer;
    } else if (type.family <= FAMILY_COMPLEX) {
        const bool pair = type.family == FAMILY_COMPLEX, single = type.size == (pair ? 8 : 4);
        value.real = single ? to_double(*(const float *)from) : *(const double *)from;
        if (pair)
            value.imaginary =
                single ? to_double(((const float *)from)[1]) : ((const double *)from)[1];
    } else {
        value.real = widen_small(type, (u32)load_bits(from, type.size));
    }
    return value;
}

SHARED void cast_element(Type from_type, const void *from, Type type, void *to) {
    const Value value = load_value(from_type, from);
    const bool whole = from_type.family <= FAMILY_UINT, pair = type.family == FAMILY_COMPLEX;
    if (type.family == FAMILY_BOOL) {
        store_bits(to, 1, value.real != 0);
    } else if (type.family <= FAMILY_UINT) {
        store_bits(to, type.size, whole ? value.integer : truncate_to_integer(type, value.real));
    } else if (type.family > FAMILY_COMPLEX) {
        store_bits(to, type.size, narrow_to_small(type, value.real));
    } else if (type.size == (pair ? 16 : 8)) {
        *(double *)to = value.real;
        if (pair) ((double *)to)[1] = value.imaginary;
    } else { /* by way of a double, a large integer would be rounded twice */
        *(float *)to = !whole                           ? to_float(value.real)
                       : from_type.family == FAMILY_INT ? (float)(i64)value.integer
                                                        : (float)value.integer;
        if (pair) ((float *)to)[1] = to_float(value.imaginary);
    }
}

#endif
