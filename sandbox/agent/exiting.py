"""Lets exit() and quit() raise SystemExit, as in Python. IPython's own end the kernel, and only
after the rest of the cell has run."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any, NoReturn

from IPython.core import interactiveshell

from .patching import replaced

# What the gateway takes for an exit status in an error's evalue.
_STATUS = re.compile(r"|None|-?\d+")


def _exit(code: Any = None) -> NoReturn:
    raise SystemExit(code)


def _clarify(result: Any) -> None:
    """Make the reply's evalue tell a status from a message, also for a subclass of SystemExit."""
    error = getattr(result, "error_in_exec", None)
    if not isinstance(error, SystemExit):
        return
    if error.code is None or isinstance(error.code, int):
        result.error_in_exec = SystemExit(int(error.code or 0))
    else:
        text = str(error.code)
        result.error_in_exec = SystemExit(repr(text) if _STATUS.fullmatch(text) else text)


@contextlib.contextmanager
def as_python(shell: Any) -> Iterator[None]:
    warn = vars(interactiveshell)["warn"]

    def warn_of_the_rest(message: Any, *args: Any, **kwargs: Any) -> None:
        if not str(message).startswith("To exit:"):
            warn(message, *args, **kwargs)

    # The user's own variables of these names stay.
    names = [name for name in ("exit", "quit") if shell.user_ns.get(name) is shell.exiter]
    shell.events.register("post_run_cell", _clarify)
    try:
        for name in names:
            del shell.user_ns[name]
        with (
            replaced(shell.builtin_trap.auto_builtins, exit=_exit, quit=_exit),
            replaced(vars(interactiveshell), warn=warn_of_the_rest),
        ):
            yield
    finally:
        for name in names:
            shell.user_ns.setdefault(name, shell.exiter)
        shell.events.unregister("post_run_cell", _clarify)
