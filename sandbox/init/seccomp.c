#include "sandbox/init/seccomp.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#if defined(__x86_64__)
#define NATIVE_ABI AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define NATIVE_ABI AUDIT_ARCH_AARCH64
#else
#error "gVisor runs only on x86-64 and ARM64."
#endif

#define SET_REGISTERS 13 /* PTRACE_SETREGS, which the headers for ARM64 lack. */
/* It is open_tree_attr, of Linux 6.15. Later calls may mount too, and x32's come after them. */
#define FIRST_UNKNOWN_CALL 467

/* In clone, the bit of CLONE_NEWTIME is part of the exit signal. That namespace needs a capability,
 * like all but the user namespace. */
#define NAMESPACES                                                                                 \
    (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS |     \
     CLONE_NEWCGROUP)

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define FAIL(error) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (error))
#define FAIL_IF(test, value, error) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, 1), FAIL(error)
#define REFUSE(call) FAIL_IF(BPF_JEQ, SYS_##call, EPERM)
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

/* Linux and gVisor both cache the verdict for a call whose arguments the filter does not read, so
 * only clone, unshare and ptrace ever run it. For each new thread, gVisor fills that cache by
 * running the filter on the numbers up to 2000, so the test that settles most of them comes first.
 */
static struct sock_filter steps[] = {
    LOAD(nr),
    FAIL_IF(BPF_JGE, FIRST_UNKNOWN_CALL, ENOSYS),
    /* Another ABI has other numbers for the same calls. */
    LOAD(arch),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, NATIVE_ABI, 1, 0),
    FAIL(ENOSYS),
    LOAD(nr),
    /* Its flags are in memory, which a filter cannot read. After ENOSYS, libraries use clone. */
    FAIL_IF(BPF_JEQ, SYS_clone3, ENOSYS),
    REFUSE(setns),
    REFUSE(mount),
    REFUSE(umount2),
    REFUSE(pivot_root),
    REFUSE(open_tree),
    REFUSE(move_mount),
    REFUSE(fsopen),
    REFUSE(fsconfig),
    REFUSE(fsmount),
    REFUSE(fspick),
    REFUSE(mount_setattr),
    /* gVisor does not filter a call again after a tracer has changed its registers. */
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 0, 8),
    LOAD(args[0]),
    FAIL_IF(BPF_JEQ, PTRACE_POKEUSER, EPERM),
    FAIL_IF(BPF_JEQ, SET_REGISTERS, EPERM),
    FAIL_IF(BPF_JEQ, PTRACE_SETREGSET, EPERM),
    ALLOW,
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 2, 0),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_unshare, 1, 0),
    ALLOW,
    LOAD(args[0]),
    FAIL_IF(BPF_JSET, NAMESPACES, EPERM),
    ALLOW,
};

int init_seccomp_install(void)
{
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
                   prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter, 0, 0) < 0
               ? -errno
               : 0;
}
