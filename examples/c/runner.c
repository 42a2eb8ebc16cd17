/* Runs rope.c through exported vectors. Exit status: 0 passed, 1 failed, 3 nothing was run.
 *
 *     ropespec vectors export core vectors.h -k rotate
 *     cc -O2 -I. examples/c/rope.c examples/c/runner.c -lm -o runner
 *     ./runner
 *
 * Given a folder, it also writes its results there, for the fuller report of
 *
 *     ropespec vectors judge core FOLDER -k rotate
 */
#include <stdio.h>
#include <stdlib.h>

#include "rope.h"
#include "vectors.h"

static int is(const char *text, const char *wanted) { return strcmp(text, wanted) == 0; }

static void *need(void *resource) {
    if (resource) return resource;
    perror("runner");
    exit(2);
}

/* Why the kernel cannot take the case, or NULL if it can. */
static const char *declined(const ropespec_case *c) {
    if (!is(c->scope, "rotate") || !is(c->variant, "plain")) return "only the plain rotation";
    if (!is(c->rope_type, "default") && !is(c->rope_type, "linear")) return "only linear scaling";
    if (c->dtype != ROPESPEC_FLOAT32) return "only float32";
    return strstr(c->id, "-shared/") ? "each batch row needs its own positions" : NULL;
}

static rope_shape shape_of(const ropespec_tensor *x, const char *layout) {
    rope_shape shape = {1, 1, 1, 0, 0, 0};
    size_t stride = x->shape[x->rank - 1];
    for (int axis = x->rank - 2; axis >= 0; stride *= x->shape[axis--]) {
        size_t size = x->shape[axis];
        switch (layout[axis]) {
        case 'b': shape.batch = size, shape.batch_stride = stride; break;
        case 'h': shape.heads = size, shape.head_stride = stride; break;
        default: shape.tokens = size, shape.token_stride = stride;
        }
    }
    return shape;
}

static float *run(const ropespec_case *c) {
    const ropespec_tensor *x = ropespec_find(c, "x"), *positions = ropespec_find(c, "positions");
    const ropespec_tensor *factor = ropespec_find(c, "rope_scaling.factor");
    rope_parameters parameters = {c->head_dim, c->rotary_dim, (float)c->rope_theta,
                                  factor ? (float)ropespec_at(factor, 0) : 1.0f,
                                  is(c->pairing, "interleaved")};
    float *y = need(malloc(x->count * sizeof *y));
    memset(y, 0xff, x->count * sizeof *y); /* NaN, so that an element left unwritten fails */
    rope(y, x->data, positions->data, shape_of(x, c->layout), parameters);
    return y;
}

/* A result is named like its vector, with another suffix. */
static FILE *result_file(const char *folder, const ropespec_case *c, const char *suffix) {
    char path[4096];
    int stem = (int)(strrchr(c->file, '.') - c->file);
    snprintf(path, sizeof path, "%s/%.*s%s", folder, stem, c->file, suffix);
    return need(fopen(path, "wb"));
}

/* For a little-endian machine. */
static void write_npy(FILE *file, const ropespec_tensor *like, const float *y) {
    char header[118]; /* with the 10 bytes before it, a multiple of 64 */
    int used = sprintf(header, "{'descr': '<f4', 'fortran_order': False, 'shape': (");
    for (int axis = 0; axis < like->rank; axis++)
        used += sprintf(header + used, "%zu,", like->shape[axis]);
    sprintf(header + used, ")}");
    fwrite("\x93NUMPY\x01\x00\x76\x00", 1, 10, file);
    fprintf(file, "%-117s\n", header);
    fwrite(y, sizeof *y, like->count, file);
    fclose(file);
}

int main(int argc, char **argv) {
    const char *folder = argc > 1 ? argv[1] : NULL;
    int passed = 0, failed = 0, skipped = 0;
    for (const ropespec_case *c = ropespec_cases; c < ropespec_cases + ROPESPEC_CASE_COUNT; c++) {
        const char *reason = declined(c);
        if (reason) {
            skipped++;
            if (folder) {
                FILE *file = result_file(folder, c, ".unsupported");
                fputs(reason, file);
                fclose(file);
            }
            continue;
        }
        float *y = run(c);
        size_t violations = ropespec_violations(&c->outputs[0], y);
        if (violations) printf("FAIL %s: %zu outside the budget\n", c->id, violations);
        violations ? failed++ : passed++;
        if (folder) write_npy(result_file(folder, c, ".npy"), c->outputs[0].expected, y);
        free(y);
    }
    printf("%d passed, %d failed, %d declined\n", passed, failed, skipped);
    return failed ? 1 : passed ? 0 : 3;
}
