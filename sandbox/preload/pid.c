/* Preloaded into the Python kernel alone. libzmq asks for the process id around each of its
 * signals, some 25 times in a small cell, and in gVisor a system call is dear. This remembers the
 * answer until the next fork. It links no library, so that it loads under any libc. */
#include <stddef.h>
#include <sys/syscall.h>

typedef void handler(void);

long syscall(long number, ...);
/* glibc has the first, and other libraries the second. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__attribute__((weak)) int __register_atfork(handler *, handler *, handler *child, void *library);
__attribute__((weak)) int pthread_atfork(handler *, handler *, handler *child);

static int remembered;

static void ask(void)
{
    remembered = (int)syscall(SYS_getpid);
}

__attribute__((constructor)) static void begin(void)
{
    if (__register_atfork ? __register_atfork(NULL, NULL, ask, NULL) == 0
                          : pthread_atfork && pthread_atfork(NULL, NULL, ask) == 0)
        ask();
}

int getpid(void)
{
    return remembered ? remembered : (int)syscall(SYS_getpid);
}
