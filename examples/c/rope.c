/* Each FAULT_ macro compiles in a common mistake, to show that the vectors catch it. */
#include "rope.h"

#include <math.h>
#include <string.h>

static void rotate_head(float *y, const float *x, int64_t position, rope_parameters p) {
    size_t pairs = p.rotary_dim / 2, ladder_width = p.rotary_dim;
#ifdef FAULT_HEAD_WIDTH
    ladder_width = p.head_dim;
#endif
#ifdef FAULT_16_BIT_POSITION
    position = (uint16_t)position;
#endif
    memcpy(y, x, p.head_dim * sizeof *x); /* the channels past rotary_dim pass through */
    for (size_t i = 0; i < pairs; i++) {
        float frequency = powf(p.base, -2.0f * (float)i / (float)ladder_width) / p.factor;
        float angle = (float)position * frequency, c = cosf(angle), s = sinf(angle);
#ifdef FAULT_SIGN
        s = -s;
#endif
        size_t a = p.interleaved ? 2 * i : i, b = p.interleaved ? a + 1 : a + pairs;
        y[a] = x[a] * c - x[b] * s;
        y[b] = x[a] * s + x[b] * c;
    }
}

void rope(float *y, const float *x, const int64_t *positions, rope_shape shape, rope_parameters p) {
    for (size_t b = 0; b < shape.batch; b++)
        for (size_t h = 0; h < shape.heads; h++)
            for (size_t t = 0; t < shape.tokens; t++) {
                size_t at = b * shape.batch_stride + h * shape.head_stride + t * shape.token_stride;
                rotate_head(y + at, x + at, positions[b * shape.tokens + t], p);
            }
}
