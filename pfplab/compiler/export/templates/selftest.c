/* Checks the weights, and the outputs for stored inputs against the float64 reference. Exits with 1 on a mismatch. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "internal.h"

EMBED(float, pfp_reference, "reference.bin");
extern const unsigned char pfp_pass_weights[] __asm__("pfp_pass_weights");

/* A damaged weight need not show in the outputs, for instance behind a ReLU that is off. */
static int weights_are_intact(void) {
    uint32_t crc = 0xffffffffu;
    for (long i = 0; i < WEIGHT_BYTES; i++) {
        crc ^= pfp_pass_weights[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320u : 0);
    }
    int intact = ~crc == WEIGHT_CRC32;
    printf("%-20s %s\n", "weights", intact ? "ok" : "MISMATCH  the checksum differs");
    return intact;
}

static int agrees(const char *name, const float *found, const float *expected, size_t count) {
    const float *tolerance = expected + count;
    float worst = 0;
    for (size_t i = 0; i < count; i++) {
        float error = fabsf(found[i] - expected[i]);
        if (!(error <= tolerance[i])) {
            printf("%-20s MISMATCH  entry %zu is %g, not %g\n", name, i, found[i], expected[i]);
            return 0;
        }
        if (error > worst * tolerance[i]) worst = error / tolerance[i];
    }
    printf("%-20s ok  worst error %.2g of the tolerance\n", name, worst);
    return 1;
}

int main(void) {
    static unsigned char workspace[PFP_WORKSPACE_BYTES];
    pfp_outputs out;
#define PROVIDE(name, size) static float name##_values[STORED_EXAMPLES * size]; out.name = name##_values;
    EACH_OUTPUT(PROVIDE)

    memset(workspace, 0xff, sizeof workspace); /* NaN, which no result may depend on */
    int status = pfp_predict(pfp_reference, STORED_EXAMPLES, &out, workspace);
    if (status != PFP_OK) printf("pfp_predict returned %d\n", status);
    int passed = weights_are_intact() && status == PFP_OK;

    const float *expected = pfp_reference + STORED_EXAMPLES * PFP_INPUT_SIZE;
#define CHECK(name, size) \
    passed &= agrees(#name, out.name, expected, STORED_EXAMPLES * size); expected += 2 * STORED_EXAMPLES * size;
    EACH_OUTPUT(CHECK)

    printf("Self-test %s on %d examples.\n", passed ? "passed" : "FAILED", STORED_EXAMPLES);
    return !passed;
}
