"""Gives the C library the old names of time zones too, such as Asia/Calcutta and US/Eastern.

Debian's zone files leave them out, and TZ then silently means UTC. Python's tzdata has them all.
"""

from __future__ import annotations

import contextlib
import os
import site
import time

from . import environment

# The gateway sets TZDIR to this link, for the kernel and for commands.
LINK = "/tmp/.cellgate/zoneinfo"
SYSTEM = "/usr/share/zoneinfo"
OLD_NAME = "Asia/Calcutta"


def link_database() -> None:
    if os.environ.get("TZDIR") != LINK:
        return
    folders = [SYSTEM, *(f"{folder}/tzdata/zoneinfo" for folder in site.getsitepackages())]
    complete = (folder for folder in folders if os.path.exists(f"{folder}/{OLD_NAME}"))
    with contextlib.suppress(FileExistsError):
        os.symlink(next(complete, SYSTEM), LINK)
    # The C library has looked for the zone already, and looks again only when TZ changes.
    with environment.temporarily({"TZ": "UTC0"}):
        time.localtime()
