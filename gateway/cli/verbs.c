#include "gateway/cli/verbs.h"

/* clang-format off */
const gw_verb *const gw_verbs[] = {
    &gw_verb_image,
    NULL,
};
/* clang-format on */
