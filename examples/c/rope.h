/* A small float32 RoPE kernel, for any layout, either pairing, partial rotary and linear scaling. */
#ifndef ROPE_H
#define ROPE_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    size_t head_dim, rotary_dim;
    float base, factor;
    int interleaved;
} rope_parameters;

/* Strides count elements. Channels are contiguous. */
typedef struct {
    size_t batch, heads, tokens;
    size_t batch_stride, head_stride, token_stride;
} rope_shape;

/* `positions` is [batch, tokens]. */
void rope(float *y, const float *x, const int64_t *positions, rope_shape shape, rope_parameters p);

#endif
