/* Ctrl-C and its kin, for verbs that must tidy up before they end. */
#pragma once

#include <stdbool.h>

/* From here on SIGINT, SIGTERM and SIGHUP are counted, and cut blocking calls short. One that the
 * parent had ignored stays so. */
void gw_signals_catch(void);
/* How many have come. */
int gw_signals_count(void);
/* A `tick` for gw_call that abandons the call after any signal. */
bool gw_signals_none(void *context);
/* After a signal, ends the process by it, so that a shell stops its script too. Else gives `code`.
 */
int gw_signals_pass_on(int code);
