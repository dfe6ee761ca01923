/* What a template's boot depended on: variables, and paths that its workspace lacked. A session
 * that has any of them would have booted differently, so it boots for itself (docs/kernel.md).
 *
 * The record is {"variables": [NAME or PREFIX*...], "paths": [PATH...]}. NULL matches nothing. */
#pragma once

#include "gateway/kernel/kernel.h"

/* A new command line, with which the kernel records its inputs. */
json_t *gw_boot_inputs_argv(const json_t *argv);
/* Asks such a kernel, once it is ready. It is failed unless it has answered when `deadline` fires.
 * The caller stops that timer. */
void gw_boot_inputs_ask(gw_kernel *kernel, gw_loop *loop, gw_timer *deadline);
/* A new record if the message is the answer, or else NULL. */
json_t *gw_boot_inputs_read(const kp_message *message);

/* Whether `env` gives one of the variables another value than it has in `booted_with`. */
bool gw_boot_inputs_match_env(const json_t *inputs, const json_t *booted_with, const json_t *env);

typedef void gw_boot_inputs_done(void *context, bool matched);
/* Looks for the paths, off the loop. `workspace` must stay open until `done`. */
void gw_boot_inputs_match_workspace(json_t *inputs, gw_loop *loop, int workspace,
                                    gw_boot_inputs_done *done, void *context);
