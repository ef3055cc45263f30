/* A Bayesian network, exported by pfplab. README.md says whether it takes one pass or fixed draws.

@@summary

The functions allocate nothing and keep no state. Threads may call them at once, each with its own workspace. */
#ifndef PFP_MODEL_H
#define PFP_MODEL_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PFP_INPUT_SIZE @@input_size /* floats in one example, of shape @@input_shape, in row-major order */
#define PFP_OUTPUT_SIZE @@output_size /* floats in one example's mean */
#define PFP_WORKSPACE_BYTES @@workspace_bytes /* for any number of examples; any alignment and content will do */
#define PFP_HAS_COV @@has_cov
#define PFP_HAS_PROBS @@has_probs

/* What a call returns. After anything but PFP_OK, the outputs mean nothing. */
enum {
    PFP_OK = 0,
    PFP_BAD_INPUT = 1, /* the input holds NaN or infinity */
    PFP_OVERFLOW = 2, /* a result does not fit in a float */
    PFP_NULL_POINTER = 3,
    PFP_BAD_INDEX = 4 /* an index of an embedding is out of range, or is no whole number */
};

/* The caller's arrays, which may overlap neither each other nor the input. */
typedef struct {
@@members
} pfp_outputs;

/* Fill every array of `out`. `x` holds the examples one after another; the network's Normalize is applied here.
   If all pointers after the moments are null, it fills the moments alone. */
int pfp_predict(const float *x, size_t examples, const pfp_outputs *out, void *workspace);

/* The same for the moments alone. Pointers other than mean, var and cov are not read. */
int pfp_moments(const float *x, size_t examples, const pfp_outputs *out, void *workspace);

/* The names of the inputs, of a regressor's targets, and of the classes or labels, in order and in UTF-8.
   Each list ends with NULL, which is all it holds if the network has no such names. */
extern const char *const pfp_feature_names[], *const pfp_target_names[], *const pfp_class_names[];

/* For other languages: PFP_WORKSPACE_BYTES, and the "fingerprint" of model.json. */
size_t pfp_workspace_bytes(void);
const char *pfp_fingerprint(void);

#ifdef __cplusplus
}
#endif

#endif
