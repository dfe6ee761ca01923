"""Makes modules importable that appear after the kernel has booted."""

from __future__ import annotations

import functools
import os
import site
import sys
from importlib import machinery

_WRITABLE = (os.getcwd(), os.path.expanduser("~"))


def add_user_site() -> None:
    """Put pip's --user folder on the path even though it does not exist yet."""
    folder = site.getusersitepackages()
    if not site.ENABLE_USER_SITE:
        return
    if folder not in sys.path:
        # Where Python would have put it: after the working folder, before the image's packages.
        system = site.getsitepackages()
        at = next((i for i, entry in enumerate(sys.path) if entry in system), len(sys.path))
        sys.path.insert(at, folder)
    # Python would remember that the folder is missing. A finder looks again at each import.
    sys.path_importer_cache[folder] = machinery.FileFinder(
        folder,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )


def forget_workspace() -> None:
    """Drop cached listings of the user's folders, whose times say little after a restore."""
    cache = sys.path_importer_cache
    for folder in _writable(tuple(cache)):
        finder = cache.get(folder)
        if finder is None:
            cache.pop(folder, None)
        elif isinstance(finder, machinery.FileFinder):
            finder.invalidate_caches()


@functools.lru_cache(maxsize=1)
def _writable(folders: tuple[object, ...]) -> list[str]:
    return [f for f in folders if isinstance(f, str) and f.startswith(_WRITABLE)]
