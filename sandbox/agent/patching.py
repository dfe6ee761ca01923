"""Changes that last for one cell."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def replaced(names: dict[str, Any], **values: Any) -> Iterator[None]:
    """Set entries of a namespace, and afterwards put back what was there."""
    before = {name: names[name] for name in values if name in names}
    try:
        names.update(values)
        yield
    finally:
        for name in values:
            names.pop(name, None)
        names.update(before)
