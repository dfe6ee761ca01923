/* The filter on the system calls of all that runs in the sandbox. In a user namespace of its own,
 * code would have every capability, and reach the parts of the kernel that only root should, such
 * as mounting an overlay. */
#pragma once

/* From now on this process and its descendants cannot make or enter a namespace, mount anything, or
 * set the registers of a process that they trace: those calls fail with EPERM. Zero or negative
 * errno. */
int init_seccomp_install(void);
