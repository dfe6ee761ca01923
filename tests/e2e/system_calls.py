"""A check of the filter on a sandbox's system calls."""

import json

from harness import Session

# It gives the name of each call's error.
PROBE = """
import ctypes, errno, json, os, platform, signal

def error_of(name, *arguments):
    pid, call = os.getpid(), getattr(ctypes.CDLL(None, use_errno=True), name)
    failed = call(*map(ctypes.c_long, arguments)) < 0
    if os.getpid() != pid:
        os._exit(0)
    return errno.errorcode[ctypes.get_errno()] if failed else None

NEW_USER, CLONE = 0x10000000, {"x86_64": 56, "aarch64": 220}[platform.machine()]
print(json.dumps({
    "unshare": error_of("unshare", NEW_USER),
    "clone": error_of("syscall", CLONE, NEW_USER | signal.SIGCHLD, 0, 0, 0, 0),
    "clone3": error_of("syscall", 435, 0, 0),
    "setns": error_of("setns", -1, 0),
    "mount": error_of("mount", 0, 0, 0, 0, 0),
    "umount2": error_of("umount2", 0, -1),
    "fsopen": error_of("syscall", 430, 0, 0),
    "set registers": [error_of("ptrace", request, 0, 0, 0) for request in (6, 13, 0x4205)],
    "read registers": error_of("ptrace", 0x4204, 0, 0, 0),
    "unshare nothing": error_of("unshare", 0),
}))
"""
EXPECTED = dict.fromkeys(["unshare", "clone", "setns", "mount", "umount2", "fsopen"], "EPERM") | {
    "clone3": "ENOSYS",
    "set registers": ["EPERM"] * 3,
    "read registers": "ESRCH",
    "unshare nothing": None,
}


def assert_filtered(session: Session) -> None:
    """Checks a cell and a command."""
    assert json.loads(session.run(PROBE)["stdout"]) == EXPECTED
    session.upload("probe.py", PROBE)
    assert json.loads(session.act("commands", command="python3 probe.py")["stdout"]) == EXPECTED
