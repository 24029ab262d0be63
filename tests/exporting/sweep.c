/* Walks the plans on standard input, with a protected page beside every array and NaN in all that is not
   given, and writes their outputs. sweeping.py writes the stream. */
#define _DEFAULT_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

extern void *const kernels[];
void walk(void *table, void **code, void **bases, intptr_t scratch, intptr_t first, intptr_t end, void *control);

static void receive(void *place, size_t size) {
    if (fread(place, 1, size, stdin) != size) abort();
}

static intptr_t word(void) {
    intptr_t value;
    receive(&value, sizeof value);
    return value;
}

static char *guarded(size_t size, int at_end) {
    size_t page = sysconf(_SC_PAGESIZE), inner = (size / page + 1) * page;
    char *memory = mmap(NULL, inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED || mprotect(memory + page, inner, PROT_READ | PROT_WRITE)) abort();
    memset(memory + page, 0xFF, inner);
    return memory + page + (at_end ? inner - size : 0);
}

static void *given(int at_end) {
    size_t size = word();
    char *array = guarded(size, at_end);
    receive(array, size);
    return array;
}

static void run_plan(void) {
    intptr_t at_end = word(), steps = word(), arena = word(), scratch = word(), workspace = word();
    intptr_t control_bytes = word(), used = word(), inputs = word(), outputs = word(), constants = word();
    void *code[used + 1], *bases[2 + inputs + outputs + constants], **base = bases + 2;
    void *control = control_bytes ? calloc(control_bytes, 1) : NULL;
    size_t sizes[outputs];
    for (int i = 0; i < used; i++) code[i] = kernels[word()];
    for (int i = 0; i < outputs; i++) sizes[i] = word();
    bases[1] = guarded(workspace, at_end);
    bases[0] = (char *)bases[1] + arena;
    for (int i = 0; i < inputs; i++) *base++ = given(at_end);
    for (int i = 0; i < outputs; i++) *base++ = guarded(sizes[i], at_end);
    for (int i = 0; i < constants; i++) *base++ = given(at_end);
    walk(given(at_end), code, bases, scratch, 0, steps, control);
    for (int i = 0; i < outputs; i++) fwrite(bases[2 + inputs + i], 1, sizes[i], stdout);
}

int main(void) {
    for (long number = 0, count = word(); number < count; number++) {
        fprintf(stderr, "plan %ld\n", number);
        run_plan();
    }
    return 0;
}
