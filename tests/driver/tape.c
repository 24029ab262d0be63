/* Reads two counts, a tape, and then the values of one call after another. Writes each status and values. */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int evaluate(const intptr_t *tape, const intptr_t *end, int64_t *values);

int main(void) {
    size_t counts[2]; /* of the tape's words, and of a call's values */
    if (fread(counts, sizeof counts, 1, stdin) != 1) return 1;
    intptr_t *tape = calloc(counts[0], sizeof *tape);
    int64_t *answer = calloc(1 + counts[1], sizeof *answer);
    if (fread(tape, sizeof *tape, counts[0], stdin) != counts[0]) return 1;
    while (fread(answer + 1, sizeof *answer, counts[1], stdin) == counts[1]) {
        answer[0] = evaluate(tape, tape + counts[0], answer + 1);
        fwrite(answer, sizeof *answer, 1 + counts[1], stdout);
    }
    return 0;
}
