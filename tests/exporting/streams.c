/* A model that adds x[i] to a total that starts at 100, and returns x times that total. x has 1 to 8 elements. */
#define _POSIX_C_SOURCE 200809L
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

static float x[8] = {1, 2, 3, 4, 5, 6, 7, 8}, y[8];
static int32_t i;
static model_tensor inputs[2], output;
static char *workspace;
static size_t size;

static void *garbage(size_t bytes) {
    void *memory;
    assert(posix_memalign(&memory, 64, bytes + 64) == 0);
    return memset(memory, 0xFF, bytes + 64);
}

static void describe(size_t count) {
    inputs[0] = (model_tensor){x, count * sizeof *x, 1, {count}};
    inputs[1] = (model_tensor){&i, sizeof i, 1, {1}};
    output = (model_tensor){y, 0, 0, {0}};
    memset(y, 0, sizeof y);
    assert(model_bounds(inputs, &output, &size) == 0 && output.bytes == count * sizeof *y && size % 64 == 0);
}

static int run(void *state) {
    return model_run_shaped(workspace, size, state, inputs, &output);
}

static void expect_total(void *state, size_t count, int32_t index, float total) {
    describe(count);
    i = index;
    assert(run(state) == 0 && output.rank == 1 && output.dims[0] == count && y[count - 1] == count * total);
}

/* Each spoils a good call in one way. */
#define REFUSED(change, call, error) (describe(4), change, assert((call) == MODEL_ERROR_##error && y[0] == 0))

static void bad_arguments_are_refused(char *state) {
    REFUSED(size--, run(state), ARGUMENT);
    REFUSED(size = 0, run(state), ARGUMENT);
    REFUSED(inputs[0].bytes--, run(state), ARGUMENT);
    REFUSED(output.bytes--, run(state), ARGUMENT);
    REFUSED(output.data = NULL, run(state), ARGUMENT);
    REFUSED(inputs[1].data = (char *)x + 2, run(state), ARGUMENT);
    REFUSED(inputs[0].dims[0] = 0, run(state), SHAPE);
    REFUSED(inputs[0].dims[0] = 9, run(state), SHAPE);
    REFUSED(inputs[0].dims[0] = SIZE_MAX, run(state), SHAPE);
    REFUSED(inputs[0].dims[0] = SIZE_MAX / 2 + 5, model_bounds(inputs, &output, &size), SHAPE);
    REFUSED(inputs[1].rank = 0, run(state), SHAPE);
    REFUSED(i = 0, run(NULL), ARGUMENT);
    REFUSED(i = 0, run(state + 4), ARGUMENT);
    REFUSED(i = 0, model_run_shaped(workspace + 32, size, state, inputs, &output), ARGUMENT);
    REFUSED(i = 0, model_run_shaped(workspace, size, state, NULL, &output), ARGUMENT);
    REFUSED(i = 0, model_run_shaped(workspace, size, state, inputs, NULL), ARGUMENT);
    REFUSED(i = 0, model_bounds(NULL, &output, &size), ARGUMENT);
    REFUSED(i = 0, model_bounds(inputs, NULL, &size), ARGUMENT);
    REFUSED(i = 0, model_bounds(inputs, &output, NULL), ARGUMENT);
    REFUSED(i = 0, model_reset(NULL), ARGUMENT);
    REFUSED(i = 0, model_work(workspace), ARGUMENT);
    describe(4);
    i = 4;
    assert(run(state) == MODEL_ERROR_INPUT);
}

int main(void) {
    char *first = garbage(MODEL_STATE_BYTES), *second = garbage(MODEL_STATE_BYTES);
    workspace = garbage(MODEL_MOST_WORKSPACE_BYTES);
    assert(model_reset(first) == 0 && model_reset(second) == 0);
    expect_total(first, 8, 7, 108);
    expect_total(second, 1, 0, 101);
    expect_total(first, 3, 1, 110);
    bad_arguments_are_refused(first);
    expect_total(first, 5, 4, 115);

    describe(2);
    i = 1;
    assert(model_prepare_shaped(workspace, size, second, inputs, &output) == 0);
    assert(model_work(workspace) == 0 && model_work(workspace) == 0 && y[0] == 103 && output.dims[0] == 2);
    expect_total(second, 1, 0, 104);
    assert(model_reset(first) == 0);
    expect_total(first, 1, 0, 101);
    assert(first[MODEL_STATE_BYTES] == (char)0xFF);
    return 0;
}
