/* A fused kernel in C, run through exported vectors: an RMS norm of q and k, RoPE, and an fp8 write
 * of k and v to a paged cache. Exit status: 0 passed, 1 failed, 3 nothing was run.
 *
 *     ropespec vectors export core vectors.h -k '*cachedkey*'
 *     cc -O2 -I. examples/c/fused.c -lm -o fused && ./fused
 */
#include <stdio.h>
#include <stdlib.h>

#include "vectors.h"

#define MOST_CHANNELS 256

/* Rounds to nearest, and saturates at 448. */
static uint8_t to_e4m3(float value) {
    float size = fminf(fabsf(value), 448);
    int exponent;
    frexpf(fmaxf(size, 0x1p-6f), &exponent);
    int code = 8 * (exponent + 5) + (int)rintf(ldexpf(size, 4 - exponent));
    return (uint8_t)(code | (value < 0) << 7);
}

/* One head. `row` holds the cosines, and then the sines. */
static void norm_and_rotate(float *y, const float *x, const float *weight, float eps,
                            const float *row, size_t width, size_t pairs) {
    float squares = 0;
    for (size_t i = 0; i < width; i++) squares += x[i] * x[i];
    float gain = 1 / sqrtf(squares / width + eps);
    for (size_t i = 0; i < width; i++) y[i] = x[i] * gain * weight[i];
    for (size_t i = 0; i < pairs; i++) {
        float first = y[i], second = y[i + pairs];
        y[i] = first * row[i] - second * row[i + pairs];
        y[i + pairs] = second * row[i] + first * row[i + pairs];
    }
}

static void store(uint8_t *entry, const float *x, float scale, size_t width) {
    for (size_t i = 0; i < width; i++) entry[i] = to_e4m3(x[i] / scale);
}

static const float *floats(const ropespec_case *c, const char *name) {
    return (const float *)ropespec_find(c, name)->data;
}

static void *copy_of(const ropespec_tensor *tensor, size_t element) {
    void *copy = malloc(tensor->count * element);
    if (!copy) exit(2);
    return memcpy(copy, tensor->data, tensor->count * element);
}

static size_t violations(const ropespec_case *c) {
    const ropespec_tensor *k = ropespec_find(c, "k"), *slots = ropespec_find(c, "slots");
    size_t heads = ropespec_find(c, "q")->shape[1], kv_heads = k->shape[1], width = c->head_dim;
    float eps = (float)ropespec_at(ropespec_find(c, "eps"), 0), key[MOST_CHANNELS];
    float *q = (float *)copy_of(ropespec_find(c, "q"), sizeof(float));
    uint8_t *k_cache = (uint8_t *)copy_of(ropespec_find(c, "k_cache"), 1);
    uint8_t *v_cache = (uint8_t *)copy_of(ropespec_find(c, "v_cache"), 1);

    for (size_t token = 0; token < slots->count; token++) {
        int64_t slot = (int64_t)ropespec_at(slots, token);
        size_t position = (size_t)ropespec_at(ropespec_find(c, "positions"), token);
        const float *row = floats(c, "cos_sin") + position * c->rotary_dim;
        if (slot < 0) continue;
        for (size_t head = 0; head < heads; head++) {
            float *x = q + (token * heads + head) * width;
            norm_and_rotate(x, x, floats(c, "q_weight"), eps, row, width, c->rotary_dim / 2);
        }
        for (size_t head = 0; head < kv_heads; head++) {
            size_t from = (token * kv_heads + head) * width, to = (slot * kv_heads + head) * width;
            norm_and_rotate(key, floats(c, "k") + from, floats(c, "k_weight"), eps, row, width,
                            c->rotary_dim / 2);
            store(k_cache + to, key, *floats(c, "k_scale"), width);
            store(v_cache + to, floats(c, "v") + from, *floats(c, "v_scale"), width);
        }
    }
    size_t found = ropespec_violations(&c->outputs[0], q);
    found += ropespec_violations(&c->outputs[1], k_cache);
    found += ropespec_violations(&c->outputs[2], v_cache);
    free(q), free(k_cache), free(v_cache);
    return found;
}

int main(void) {
    int passed = 0, failed = 0;
    for (int n = 0; n < ROPESPEC_FUSED_CASE_COUNT; n++) {
        const ropespec_case *c = &ropespec_fused_cases[n];
        int ours = strstr(c->id, "-rms.wqk-paged.v.cachedkey-cache_e4m3fn.k+v/") != NULL;
        if (!ours || c->dtype != ROPESPEC_FLOAT32 || c->head_dim > MOST_CHANNELS) continue;
        size_t found = violations(c);
        if (found) printf("FAIL %s: %zu outside the budget\n", c->id, found);
        found ? failed++ : passed++;
    }
    printf("%d passed, %d failed\n", passed, failed);
    return failed ? 1 : passed ? 0 : 3;
}
