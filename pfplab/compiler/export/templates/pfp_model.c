#include "internal.h"

EMBED(unsigned char, pfp_pass_weights, "pass.bin");
#if HAS_PREDICTION
EMBED(unsigned char, pfp_predict_weights, "predict.bin");
#endif

const char *const pfp_feature_names[] = {FEATURE_NAMES};
const char *const pfp_target_names[] = {TARGET_NAMES};
const char *const pfp_class_names[] = {CLASS_NAMES};

static int run(const float *x, size_t examples, const pfp_outputs *out, void *workspace, int predicts) {
    if (!x || !out || !workspace || !out->mean || !out->var) return PFP_NULL_POINTER;
#if PFP_HAS_COV
    if (!out->cov) return PFP_NULL_POINTER;
#endif
    predicts = predicts ? GIVEN_ARRAYS(out) : 0;
    if (predicts && predicts != PREDICTION_ARRAYS) return PFP_NULL_POINTER;
    int32_t *flags = prepared(workspace);
    float *draws = (float *)((char *)flags + DRAWS_OFFSET);
    (void)draws;
    const size_t step = DRAWS_OFFSET ? 1 : examples;
    for (size_t i = 0; i < examples; i += step) {
        pfp_pass_run(pfp_pass_weights, flags, MOMENTS(x, out, i, draws), (int64_t)step);
        if (*flags & PFP_BAD_INPUT) return PFP_BAD_INPUT;
        if (*flags) return *flags & PFP_BAD_INDEX ? PFP_BAD_INDEX : PFP_OVERFLOW;
#if HAS_PREDICTION
        if (predicts) pfp_predict_run(pfp_predict_weights, flags, PREDICTION(x, out, i, draws), (int64_t)step);
        if (*flags) return PFP_OVERFLOW;
#endif
    }
    return PFP_OK;
}

int pfp_moments(const float *x, size_t examples, const pfp_outputs *out, void *workspace) {
    return run(x, examples, out, workspace, 0);
}

int pfp_predict(const float *x, size_t examples, const pfp_outputs *out, void *workspace) {
    return run(x, examples, out, workspace, 1);
}

size_t pfp_workspace_bytes(void) { return PFP_WORKSPACE_BYTES; }

const char *pfp_fingerprint(void) { return FINGERPRINT; }
