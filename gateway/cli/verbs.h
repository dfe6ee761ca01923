/* The verbs of the command line. Each gets its own name as argv[0] and returns the exit code. */
#pragma once

#define GW_EXIT_USAGE 2

int gw_cli_image(int argc, char **argv);
