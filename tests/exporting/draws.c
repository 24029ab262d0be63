/* A model that gives 5 random numbers and their running totals. It prints the first two draws of the seed 7. */
#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "model.h"

static char workspace[MODEL_MOST_WORKSPACE_BYTES] __attribute__((aligned(64)));
static int64_t state[MODEL_STATE_BYTES / 8], saved[MODEL_STATE_BYTES / 8];
static float totals[5];

static void draw(float *numbers, int is_shared) {
    model_tensor outputs[2] = {{numbers, sizeof totals, 0, {0}}, {totals, sizeof totals, 0, {0}}};
    memset(workspace, 0xFF, sizeof workspace);
    if (is_shared) assert(!model_prepare_shaped(workspace, sizeof workspace, state, NULL, outputs) && !model_work(workspace));
    else assert(!model_run_shaped(workspace, sizeof workspace, state, NULL, outputs));
}

int main(void) {
    float first[5], second[5], again[5];
    assert(model_seed(NULL, 7) == MODEL_ERROR_ARGUMENT);
    assert(!model_reset(state));
    draw(first, 0);
    assert(!model_seed(state, 0));
    draw(again, 0);
    assert(!memcmp(first, again, sizeof first) && totals[4] == 2 * first[4]); /* seeding leaves the variables */

    assert(!model_seed(state, 7));
    draw(first, 0);
    memcpy(saved, state, sizeof state);
    draw(second, 1);
    memcpy(state, saved, sizeof state);
    draw(again, 0);
    assert(!memcmp(second, again, sizeof second));
    return fwrite(first, sizeof first, 1, stdout) + fwrite(second, sizeof second, 1, stdout) != 2;
}
