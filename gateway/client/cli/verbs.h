/* The verbs of the command line. */
#pragma once

#include "gateway/client/cli/arguments.h"

/* In the order of the help. Ends with NULL. The program defines it, in gateway/verbs.c. */
extern const gw_verb *const gw_verbs[];

extern const gw_verb gw_verb_audit;
extern const gw_verb gw_verb_exec;
extern const gw_verb gw_verb_notebook;
extern const gw_verb gw_verb_new;
extern const gw_verb gw_verb_ls;
extern const gw_verb gw_verb_rm;
extern const gw_verb gw_verb_cp;
extern const gw_verb gw_verb_fork;
extern const gw_verb gw_verb_snapshot;
extern const gw_verb gw_verb_pause;
extern const gw_verb gw_verb_hibernate;
extern const gw_verb gw_verb_resume;
extern const gw_verb gw_verb_mcp;
extern const gw_verb gw_verb_completion;
extern const gw_verb gw_verb_manual;
extern const gw_verb gw_verb_image;
extern const gw_verb gw_verb_doctor;
extern const gw_verb gw_verb_token;
extern const gw_verb gw_verb_kernel, gw_verb_kernelspec;
