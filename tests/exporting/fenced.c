/* Makes the calls on standard input as one stream, with a protected page beside every buffer and garbage in
   all that is not given. fenced.py is the other end. */
#define _DEFAULT_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "model.h"

#ifndef MODEL_STATE_BYTES /* the interface for fixed shapes, dressed as the other */
#define MODEL_STATE_BYTES 0
#define MODEL_MOST_WORKSPACE_BYTES MODEL_WORKSPACE_BYTES
#define model_reset(state) ((void)(state), 0)
#define model_bounds(inputs, outputs, size) (*(size) = MODEL_WORKSPACE_BYTES, 0)
#define model_run_shaped(workspace, size, state, inputs, outputs) bare(model_run, workspace, state, inputs, outputs)
#define model_prepare_shaped(workspace, size, state, inputs, outputs) bare(model_prepare, workspace, state, inputs, outputs)

typedef struct { void *data; size_t bytes, rank, dims[64]; } model_tensor;

static int bare(int (*function)(void *, const void *const *, void *const *), void *workspace, void *state,
                model_tensor *inputs, model_tensor *outputs) {
    void *data[MODEL_INPUTS + MODEL_OUTPUTS];
    for (int i = 0; i < MODEL_INPUTS; i++) data[i] = inputs[i].data;
    for (int i = 0; i < MODEL_OUTPUTS; i++) data[MODEL_INPUTS + i] = outputs[i].data;
    (void)state;
    return function(workspace, (const void *const *)data, data + MODEL_INPUTS);
}
#endif

static size_t at_end = 1, mapped;
static struct { char *start; size_t size; } mappings[MODEL_INPUTS + MODEL_OUTPUTS + 2];

static size_t receive(void) {
    uint32_t number;
    if (fread(&number, sizeof number, 1, stdin) != 1) exit(0);
    return number;
}

static void send(size_t value) {
    uint32_t number = value;
    fwrite(&number, sizeof number, 1, stdout);
}

/* The bound on what the data decides can be vast, so only its start is spoilt. */
static void *fenced(size_t size) {
    size_t page = sysconf(_SC_PAGESIZE), inner = (size + page - 1) / page * page;
    char *memory = mmap(NULL, inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED || (inner && mprotect(memory + page, inner, PROT_READ | PROT_WRITE))) abort();
    mappings[mapped].start = memory;
    mappings[mapped++].size = inner + 2 * page;
    memset(memory + page, 0xFF, inner < 1 << 26 ? inner : 1 << 26);
    return memory + page + (at_end ? inner - size : 0);
}

static void *help(void *workspace) {
    model_work(workspace);
    return NULL;
}

static int run(model_tensor *inputs, model_tensor *outputs, void *state, size_t threads) {
    pthread_t helpers[16];
    size_t size;
    void *workspace;
    int status = model_bounds(inputs, outputs, &size);
    if (status) return status;
    if (size > MODEL_MOST_WORKSPACE_BYTES) abort();
    workspace = fenced(size);
    for (int i = 0; i < MODEL_OUTPUTS; i++) outputs[i].data = fenced(outputs[i].bytes);
    if (threads == 1) return model_run_shaped(workspace, size, state, inputs, outputs);
    if (model_prepare_shaped(workspace, size, state, inputs, outputs)) abort();
    for (size_t i = 1; i < threads; i++) if (pthread_create(&helpers[i], NULL, help, workspace)) abort();
    status = model_work(workspace);
    for (size_t i = 1; i < threads; i++) pthread_join(helpers[i], NULL);
    return status;
}

int main(void) {
    void *state = fenced(MODEL_STATE_BYTES);
    if (model_reset(state)) abort();
    for (;;) {
        model_tensor inputs[MODEL_INPUTS + 1], outputs[MODEL_OUTPUTS] = {{0}};
        size_t threads = receive();
        int status;
        at_end = receive();
        for (int i = 0; i < MODEL_OUTPUTS; i++) outputs[i].bytes = receive();
        for (int i = 0; i < MODEL_INPUTS; i++) {
            inputs[i].rank = receive();
            for (size_t axis = 0; axis < inputs[i].rank; axis++) inputs[i].dims[axis] = receive();
            inputs[i].data = fenced(inputs[i].bytes = receive());
            if (fread(inputs[i].data, 1, inputs[i].bytes, stdin) != inputs[i].bytes) abort();
        }
#ifdef TAKES_FRAME
        inputs[0].row_bytes = receive();
#endif
        send(status = run(inputs, outputs, state, threads));
        for (int i = 0; i < MODEL_OUTPUTS && !status; i++) {
            send(outputs[i].bytes);
            send(outputs[i].rank);
            for (size_t axis = 0; axis < outputs[i].rank; axis++) send(outputs[i].dims[axis]);
            fflush(stdout);
            fwrite(outputs[i].data, 1, receive(), stdout);
        }
        fflush(stdout);
        for (; mapped > 1; mapped--) munmap(mappings[mapped - 1].start, mappings[mapped - 1].size);
    }
}
