"""Keeps preloaded matplotlib out of sys.modules until the session first imports it.

It reads its settings as it is imported. If a settings file or variable has appeared since the boot,
that first import runs its Python modules again. numpy and pandas cannot be imported twice.
"""

from __future__ import annotations

import contextlib
import copy
import os
import sys
from collections.abc import Iterator
from importlib import machinery
from pathlib import Path
from types import ModuleType
from typing import Any

from . import boot_inputs

PACKAGES = ("matplotlib", "mpl_toolkits")


class Deferred:
    """A finder and loader for the modules that were taken out."""

    def __init__(self) -> None:
        self._variables: dict[str, str | None] = {}
        self._paths: list[str] = []
        self._modules: dict[str, ModuleType] = {}
        self._unchanged = True

    @contextlib.contextmanager
    def importing(self) -> Iterator[None]:
        """Note what an import of one of the packages depends on."""
        known = len(boot_inputs.native_log("paths_missed") or ())
        with boot_inputs.variables_read() as names:
            yield
        self._variables.update({name: os.environ.get(name) for name in names})
        missed = (boot_inputs.native_log("paths_missed") or [])[known:]
        self._paths += [path for path in missed if not os.path.exists(path)]

    def hide(self) -> None:
        """Call only if no other preloaded package holds on to them."""
        names = [name for name in sys.modules if name.partition(".")[0] in PACKAGES]
        self._modules = {name: sys.modules.pop(name) for name in names}
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, _path: Any = None, _target: Any = None) -> Any:
        spec = copy.copy(getattr(self._modules.get(name), "__spec__", None))
        if spec is None:
            return None
        if name == "matplotlib":  # The others are imported after it.
            self._check_inputs()
        if not self._unchanged and not isinstance(spec.loader, machinery.ExtensionFileLoader):
            return None
        spec.loader = _Loader(self, spec.loader)
        return spec

    def _check_inputs(self) -> None:
        same_env = all(os.environ.get(name) == value for name, value in self._variables.items())
        if self._unchanged and (not same_env or any(map(os.path.exists, self._paths))):
            self._unchanged = False
            # The list of fonts that the boot made would hide the workspace's.
            for path in Path(self._modules["matplotlib"].get_cachedir()).glob("fontlist-*.json"):
                with contextlib.suppress(OSError):
                    path.unlink()

    def reveal(self, name: str) -> None:
        for each in list(self._modules) if self._unchanged else [name]:
            sys.modules[each] = self._modules.pop(each)


class _Loader:
    def __init__(self, deferred: Deferred, original: Any) -> None:
        self._deferred, self._original = deferred, original

    def create_module(self, _spec: Any) -> None:
        """The import system makes a placeholder, which exec_module replaces."""

    def exec_module(self, module: ModuleType) -> None:
        self._deferred.reveal(module.__name__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)
