/* Two exports of one network, `left` and `right`, used in every way that the header allows. */
#define _POSIX_C_SOURCE 200809L
#include <assert.h>
#include <fenv.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "left.h"
#include "right.h"

enum { INPUT = LEFT_INPUT_X_BYTES / sizeof(float), OUTPUT = LEFT_OUTPUT_Y_BYTES / sizeof(float) };
enum { CROWD = LEFT_THREADS + 2 };

static float x[INPUT], y[OUTPUT], expected[OUTPUT];
static const void *inputs[] = {x};
static void *outputs[] = {y};

static void *garbage(size_t size) {
    void *memory;
    assert(posix_memalign(&memory, 64, size + 64) == 0);
    return memset(memory, 0xFF, size + 64);
}

static void check_and_clear(void) {
    assert(memcmp(y, expected, sizeof y) == 0);
    memset(y, 0, sizeof y);
}

static void *run_apart(void *unused) {
    void *own[] = {garbage(sizeof y)};
    assert(left_run(garbage(LEFT_WORKSPACE_BYTES), inputs, own) == 0 && !memcmp(own[0], expected, sizeof y));
    return unused;
}

static void *work(void *workspace) {
    assert(left_work(workspace) == 0 && memcmp(y, expected, sizeof y) == 0);
    return NULL;
}

static void in_threads(int count, void *(*function)(void *), void *argument) {
    pthread_t threads[CROWD];
    for (int i = 0; i < count; i++) assert(pthread_create(&threads[i], NULL, function, argument) == 0);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

static void bad_arguments_are_refused(char *workspace) {
    const void *null_input[] = {NULL};
    void *odd_output[] = {(char *)y + 1};
    assert(left_run(NULL, inputs, outputs) == LEFT_ERROR_ARGUMENT);
    assert(left_run(workspace + 32, inputs, outputs) == LEFT_ERROR_ARGUMENT);
    assert(left_run(workspace, NULL, outputs) == LEFT_ERROR_ARGUMENT);
    assert(left_run(workspace, inputs, NULL) == LEFT_ERROR_ARGUMENT);
    assert(left_run(workspace, null_input, outputs) == LEFT_ERROR_ARGUMENT);
    assert(left_work(NULL) == LEFT_ERROR_ARGUMENT);
    assert(left_work(garbage(LEFT_WORKSPACE_BYTES)) == LEFT_ERROR_ARGUMENT);
    assert(left_prepare(workspace, inputs, outputs) == 0 && right_work(workspace) == RIGHT_ERROR_ARGUMENT);
    assert(left_prepare(workspace, inputs, odd_output) == LEFT_ERROR_ARGUMENT);
    assert(left_work(workspace) == LEFT_ERROR_ARGUMENT);
    for (int i = 0; i < OUTPUT; i++) assert(y[i] == 0);
}

int main(void) {
    unsigned char *workspace = garbage(LEFT_WORKSPACE_BYTES);
    void *first[] = {expected};
    volatile float tiny = 1e-38f;
    for (int i = 0; i < INPUT; i++) x[i] = i % 17 / 7.0f;
    assert(left_run(workspace, inputs, first) == 0 && expected[0] != 0);

    assert(right_run(garbage(RIGHT_WORKSPACE_BYTES), inputs, outputs) == 0);
    check_and_clear();
    in_threads(2, run_apart, NULL);

    for (int count = 1; count <= CROWD; count++) {
        memset(workspace, 0x55 * count, LEFT_WORKSPACE_BYTES);
        assert(left_prepare(workspace, inputs, outputs) == 0);
        in_threads(count, work, workspace);
        work(workspace); /* a thread that comes after the end */
        check_and_clear();
    }
    for (int i = 0; i < 64; i++) assert(workspace[LEFT_WORKSPACE_BYTES + i] == 0xFF);

    fesetround(FE_UPWARD);
    assert(left_run(workspace, inputs, outputs) == 0 && fegetround() == FE_UPWARD && tiny / 4 > 0);
    check_and_clear();
    bad_arguments_are_refused((char *)workspace);
    return 0;
}
