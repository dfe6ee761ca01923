#include "gateway/client/cli/signals.h"

#include <signal.h>
#include <stdio.h>

static volatile sig_atomic_t count, last;

static void on_signal(int number)
{
    last = number;
    count = count + 1;
}

void gw_signals_catch(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction action = {.sa_handler = on_signal}, old;
    sigfillset(&action.sa_mask);
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        if (sigaction(numbers[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            sigaction(numbers[i], &action, NULL);
}

int gw_signals_count(void)
{
    return count;
}

bool gw_signals_none(void *context)
{
    (void)context;
    return count == 0;
}

int gw_signals_pass_on(int code)
{
    if (!last)
        return code;
    fflush(NULL);
    signal(last, SIG_DFL);
    raise(last);
    return 128 + last;
}
