/* Golden vectors for rotary position embedding, from `ropespec vectors export`.
 * C99 or C++17. Include it in one source file, and link with -lm. */
#ifndef ROPESPEC_VECTORS_H
#define ROPESPEC_VECTORS_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef enum {
    ROPESPEC_FLOAT64,  /* double */
    ROPESPEC_FLOAT32,  /* float */
    ROPESPEC_FLOAT16,  /* its bits, as uint16_t */
    ROPESPEC_BFLOAT16, /* its bits, as uint16_t */
    ROPESPEC_INT64,
    ROPESPEC_INT32,
    ROPESPEC_UINT8,
    ROPESPEC_FLOAT8_E4M3FN, /* the bits of these three, as uint8_t */
    ROPESPEC_FLOAT8_E5M2,
    ROPESPEC_FLOAT8_E4M3FNUZ
} ropespec_dtype;

/* Contiguous, with the last axis varying fastest. */
typedef struct {
    const char *name;
    ropespec_dtype dtype;
    int rank;
    size_t shape[5];
    size_t count;
    const void *data;
} ropespec_tensor;

/* One result of a case. The last two are NULL where the norm rule does not apply. */
typedef struct {
    const char *name;
    const ropespec_tensor *expected, *rounded, *budget, *pairs, *norm_budget;
} ropespec_output;

/* The fields are the manifest's. `config` is its JSON text. Each number in it is also a float64
 * tensor named after its key, such as "rope_theta" or "rope_scaling.factor", and so is each
 * argument of a fused case that is no tensor, such as "eps". Fused cases have an array of their
 * own, ropespec_fused_cases. */
typedef struct {
    const char *id, *file, *scope, *variant, *layout, *pairing, *table, *rope_type, *config;
    ropespec_dtype dtype;
    size_t head_dim, rotary_dim;
    double rope_theta;
    size_t tensor_count;
    const ropespec_tensor *tensors;
    size_t output_count;
    ropespec_output outputs[8];
    const char *stages, *options; /* of a fused case: their names, and JSON text */
} ropespec_case;

/* NULL if the case has no such tensor. */
static inline const ropespec_tensor *ropespec_find(const ropespec_case *c, const char *name) {
    for (size_t i = 0; i < c->tensor_count; i++)
        if (strcmp(c->tensors[i].name, name) == 0) return &c->tensors[i];
    return NULL;
}

static inline double ropespec_float8(ropespec_dtype dtype, uint8_t code) {
    int stored = dtype == ROPESPEC_FLOAT8_E5M2 ? 2 : 3, magnitude = code & 0x7f;
    int bias = dtype == ROPESPEC_FLOAT8_E5M2 ? 15 : dtype == ROPESPEC_FLOAT8_E4M3FN ? 7 : 8;
    int exponent = magnitude >> stored, fraction = magnitude & ((1 << stored) - 1);
    double size = exponent == 0 ? ldexp(fraction, 1 - bias - stored)
                                : ldexp(fraction + (1 << stored), exponent - bias - stored);
    if (dtype == ROPESPEC_FLOAT8_E5M2 ? exponent == 31
        : dtype == ROPESPEC_FLOAT8_E4M3FN ? magnitude == 0x7f : code == 0x80) {
        uint64_t is_nan = dtype != ROPESPEC_FLOAT8_E5M2 || fraction;
        uint64_t bits = (uint64_t)0x7ff << 52 | is_nan << 51;
        memcpy(&size, &bits, 8);
    }
    return code >> 7 ? -size : size;
}

/* Element i of an array of any dtype, exactly. */
static inline double ropespec_widen(ropespec_dtype dtype, const void *data, size_t i) {
    uint16_t half;
    switch (dtype) {
    case ROPESPEC_FLOAT64: return ((const double *)data)[i];
    case ROPESPEC_FLOAT32: return ((const float *)data)[i];
    case ROPESPEC_INT64: return (double)((const int64_t *)data)[i];
    case ROPESPEC_INT32: return ((const int32_t *)data)[i];
    case ROPESPEC_UINT8: return ((const uint8_t *)data)[i];
    case ROPESPEC_FLOAT8_E4M3FN:
    case ROPESPEC_FLOAT8_E5M2:
    case ROPESPEC_FLOAT8_E4M3FNUZ: return ropespec_float8(dtype, ((const uint8_t *)data)[i]);
    default: memcpy(&half, (const char *)data + 2 * i, 2);
    }
    int stored = dtype == ROPESPEC_FLOAT16 ? 10 : 7, bias = dtype == ROPESPEC_FLOAT16 ? 15 : 127;
    int exponent = (half & 0x7fff) >> stored, fraction = half & ((1 << stored) - 1);
    double size = exponent == 0 ? ldexp(fraction, 1 - bias - stored)
                                : ldexp(fraction + (1 << stored), exponent - bias - stored);
    if (exponent == 2 * bias + 1) { /* an infinity or a NaN */
        uint64_t bits = (uint64_t)0x7ff << 52 | (uint64_t)fraction << (52 - stored);
        memcpy(&size, &bits, 8);
    }
    return half >> 15 ? -size : size;
}

static inline double ropespec_at(const ropespec_tensor *tensor, size_t i) {
    return ropespec_widen(tensor->dtype, tensor->data, i);
}

/* False for a NaN, by its bits: under -ffast-math a comparison may let one through.
 * A negative budget is a padded token's, which may hold anything. */
static inline int ropespec_within(double got, double expected, double budget) {
    volatile uint64_t opaque;
    uint64_t bits;
    memcpy(&bits, &got, 8);
    opaque = bits;
    return budget < 0 || ((opaque >> 52 & 0x7ff) != 0x7ff && fabs(got - expected) <= budget);
}

static inline double ropespec_norm(ropespec_dtype dtype, const void *data, size_t a, size_t b) {
    double first = ropespec_widen(dtype, data, a), second = ropespec_widen(dtype, data, b);
    return sqrt(first * first + second * second);
}

/* The whole pass rule. `got` holds the result in the dtype of `rounded`, shaped like `expected`.
 * Returns how many elements and pairs are outside their budgets: 0 is a pass. */
static inline size_t ropespec_violations(const ropespec_output *output, const void *got) {
    const ropespec_tensor *expected = output->expected;
    ropespec_dtype dtype = output->rounded->dtype;
    size_t violations = 0;
    for (size_t i = 0; i < expected->count; i++)
        violations += !ropespec_within(ropespec_widen(dtype, got, i), ropespec_at(expected, i),
                                       ropespec_at(output->budget, i));
    if (!output->pairs) return violations;

    size_t width = expected->shape[expected->rank - 1], pairs = output->pairs->shape[1];
    for (size_t i = 0; i < output->norm_budget->count; i++) {
        size_t a = i / pairs * width + (size_t)ropespec_at(output->pairs, i % pairs);
        size_t b = i / pairs * width + (size_t)ropespec_at(output->pairs, pairs + i % pairs);
        violations += !ropespec_within(ropespec_norm(dtype, got, a, b),
                                       ropespec_norm(expected->dtype, expected->data, a, b),
                                       ropespec_at(output->norm_budget, i));
    }
    return violations;
}
