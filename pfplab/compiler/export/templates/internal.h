/* What the library, the self-test and the benchmark share. Your own code needs only pfp_model.h. */
#include <stdint.h>

#include "pfp_model.h"

#define NAME_JSON @@name_in_c
#define VERSIONS_JSON @@versions_in_c
#define TUNED_JSON "@@tuned"
#define FINGERPRINT "@@fingerprint"
#define FEATURE_NAMES @@feature_names
#define TARGET_NAMES @@target_names
#define CLASS_NAMES @@class_names
#define WEIGHT_BYTES @@weight_bytes
#define WEIGHT_CRC32 @@{checksum}u

/* reference.bin holds floats: the inputs, then values and tolerances for each output, then those of the twin. */
#define STORED_EXAMPLES @@examples
#define EACH_OUTPUT(X) @@each_output
#define MOMENTS(x, out, i, draws) @@moment_arguments
#define HAS_PREDICTION @@has_prediction
#define PREDICTION(x, out, i, draws) @@predict_arguments
#define DRAWS_OFFSET @@draws_offset /* where the workspace holds one example's draws, or 0 */
#define PREDICTION_ARRAYS @@predicted_size
#define GIVEN_ARRAYS(out) (@@predicted_given)

/* The compiled programs. They add flags to the first int32 of the workspace. */
int pfp_pass_run(const void *weights, void *workspace, const float *x, @@moment_parameters, int64_t examples);
int pfp_twin_run(const void *weights, void *workspace, const float *x, float *out, int64_t examples);
int pfp_predict_run(const void *weights, void *workspace, @@predict_parameters, int64_t examples);

/* The aligned part of a workspace, with no flag set. */
static inline int32_t *prepared(void *workspace) {
    int32_t *start = (int32_t *)((char *)workspace + -(uintptr_t)workspace % @@alignment);
    *start = 0;
    return start;
}

#ifdef __APPLE__
#define PRIVATE_CONSTANT ".pushsection __TEXT,__const\n.private_extern "
#else
#define PRIVATE_CONSTANT ".pushsection .rodata\n.hidden "
#endif

/* Make a file's content a constant array. */
#define EMBED(type, name, file)                                                     \
    __asm__(PRIVATE_CONSTANT #name "\n.globl " #name "\n.balign @@alignment\n"      \
            #name ":\n.incbin \"" file "\"\n.popsection");                          \
    extern const type name[] __asm__(#name)
