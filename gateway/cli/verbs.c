#include "gateway/cli/verbs.h"

/* clang-format off */
const gw_verb *const gw_verbs[] = {
    &gw_verb_serve,
    &gw_verb_exec,
    &gw_verb_notebook,
    &gw_verb_new,
    &gw_verb_ls,
    &gw_verb_rm,
    &gw_verb_cp,
    &gw_verb_fork,
    &gw_verb_snapshot,
    &gw_verb_pause,
    &gw_verb_hibernate,
    &gw_verb_resume,
    &gw_verb_mcp,
    &gw_verb_kernel,
    &gw_verb_kernelspec,
    &gw_verb_image,
    &gw_verb_token,
    &gw_verb_audit,
    &gw_verb_doctor,
    &gw_verb_completion,
    &gw_verb_manual,
    NULL,
};
/* clang-format on */
