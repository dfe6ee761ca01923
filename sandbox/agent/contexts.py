"""Further namespaces in the one kernel, each with its own working folder."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any


class Contexts:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._modules: dict[str, ModuleType] = {}
        self._folders: dict[str, str] = {}

    def keep_only(self, names: Any) -> None:
        if not isinstance(names, list):
            raise ValueError("namespaces must be an array")
        for name in [name for name in self._modules if name not in names]:
            del self._modules[name]
            self._folders.pop(name, None)

    @contextlib.contextmanager
    def entered(self, context: Any) -> Iterator[None]:
        """Raise ValueError for a bad description, and OSError if the folder cannot be entered."""
        if not isinstance(context, dict) or not all(
            isinstance(context.get(key), str) for key in ("namespace", "cwd")
        ):
            raise ValueError("context must have the strings namespace and cwd")
        name = context["namespace"]
        with self._folder(name, context["cwd"]), self._namespace(name):
            yield

    @contextlib.contextmanager
    def _folder(self, name: str, first: str) -> Iterator[None]:
        # A descriptor finds the way back even if the cell renames the folder.
        back = os.open(".", os.O_PATH | os.O_CLOEXEC)
        try:
            last = self._folders.get(name, "")
            os.chdir(last if os.path.isdir(last) else os.path.join(os.path.expanduser("~"), first))
            try:
                yield
            finally:
                with contextlib.suppress(OSError):
                    self._folders[name] = os.getcwd()
                os.fchdir(back)
        finally:
            os.close(back)

    @contextlib.contextmanager
    def _namespace(self, name: str) -> Iterator[None]:
        shell = self._shell
        before = shell.user_module, shell.user_ns
        is_new = name not in self._modules
        if is_new:
            self._modules[name] = shell.prepare_user_module()[0]
        try:
            self._install(self._modules[name], vars(self._modules[name]))
            if is_new:
                shell.init_user_ns()
            yield
        finally:
            self._install(*before)

    def _install(self, module: ModuleType, namespace: dict[str, Any]) -> None:
        shell = self._shell
        shell.user_module, shell.user_ns = module, namespace
        shell.ns_table.update(user_global=vars(module), user_local=namespace)
        sys.modules["__main__"] = module  # Where pickle looks for the user's classes.
