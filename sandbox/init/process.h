/* Starting, counting and stopping the processes of the sandbox. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

/* Leaves the root user if the runtime could only start us as root, and then installs the filter of
 * seccomp.h, so that no process can become root of a namespace again. Zero or negative errno. */
int init_process_leave_root(void);

/* Starts a program, given as stream.h says, in a session of its own with these three descriptors.
 * Returns its pid or negative errno. `words` ends in NULL and is rearranged. */
pid_t init_process_start(char **words, size_t count, const int stdio[3]);

/* Counts live processes other than the init and the kernel, and adds up the CPU time of all. */
int init_process_census(pid_t kernel, unsigned long long *ticks);

/* Stops every other process. If one holds a workspace file that no longer has its name, a restore
 * could not open it again: then nothing stays stopped, and -ESTALE comes with the name. */
int init_process_quiesce(char *name, size_t size);
void init_process_continue(void);
