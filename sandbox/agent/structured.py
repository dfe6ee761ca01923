"""Adds E2B's machine-readable forms to the outputs of a cell: tables as data, figures as charts."""

from __future__ import annotations

import contextlib
import datetime
import math
import numbers
import sys
from collections.abc import Iterator
from typing import Any

from . import charts

MAX_TABLE_CELLS = 100_000


@contextlib.contextmanager
def results(shell: Any) -> Iterator[None]:
    formatter = shell.display_formatter
    own = vars(formatter).get("format")
    original = formatter.format

    def format_more(value: Any, *args: Any, **kwargs: Any) -> Any:
        data, metadata = original(value, *args, **kwargs)
        if data:
            # Whatever cannot be described is still shown in its usual forms.
            with contextlib.suppress(Exception):
                data.update(_describe(value))
        return data, metadata

    formatter.format = format_more
    try:
        yield
    finally:
        if own is None:
            vars(formatter).pop("format", None)
        else:
            formatter.format = own


def _is_instance(value: Any, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _describe(value: Any) -> dict[str, Any]:
    if _is_instance(value, "pandas", "DataFrame") and value.size <= MAX_TABLE_CELLS:
        return {"e2b/data": _plain({name: column.tolist() for name, column in value.items()})}
    if _is_instance(value, "matplotlib.figure", "Figure") and (chart := charts.describe(value)):
        return {"e2b/chart": _plain(chart)}
    return {}


def _plain(value: Any) -> Any:
    """The value in the types of JSON. What is missing or not finite becomes None."""
    if value is None or isinstance(value, (str, bool)):
        return value
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if "pandas" in sys.modules and (
        value is sys.modules["pandas"].NA or value is sys.modules["pandas"].NaT
    ):
        return None
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if _is_instance(value, "numpy", "ndarray") or _is_instance(value, "numpy", "bool_"):
        return _plain(value.tolist())
    return str(value)
