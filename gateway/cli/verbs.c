#include "gateway/cli/verbs.h"

/* clang-format off */
const gw_verb *const gw_verbs[] = {
    &gw_verb_kernel,
    &gw_verb_kernelspec,
    &gw_verb_image,
    &gw_verb_doctor,
    &gw_verb_token,
    &gw_verb_audit,
    NULL,
};
/* clang-format on */
