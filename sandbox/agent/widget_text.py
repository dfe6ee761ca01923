"""Brings the text form of a cell's widgets up to date when the cell ends. Only a frontend follows
a widget's changes, so any other reader would see a progress bar that stays at zero."""

from __future__ import annotations

import contextlib
import html
import sys
import uuid
from collections.abc import Iterator
from typing import Any

from .patching import replaced

VIEW = "application/vnd.jupyter.widget-view+json"
MAX_WIDGETS = 10_000


def _find(data: Any) -> Any:
    """The widget that a display shows, or None."""
    try:
        from_json = sys.modules["ipywidgets"].widget_serialization["from_json"]
        widget = from_json("IPY_MODEL_" + data[VIEW]["model_id"], None)
    except (LookupError, TypeError):
        return None
    return None if isinstance(widget, str) else widget


def _text(widget: Any) -> str:
    if widget.comm is None:
        return ""  # It is closed, and a frontend would hide it.
    if type(widget).__name__ == "TqdmHBox":
        # Its repr needs the tqdm object, which is gone once the loop has ended.
        left, _, right = widget.children
        return html.unescape(left.value + right.value).replace("\u2007", " ").strip()
    return repr(widget)


@contextlib.contextmanager
def updated(shell: Any) -> Iterator[None]:
    publish = shell.display_pub.publish
    shown: list[tuple[Any, dict[str, Any], Any, dict[str, str]]] = []

    def remember(data: Any, metadata: Any = None, *args: Any, **kwargs: Any) -> Any:
        widget = _find(data)
        if widget is not None and not kwargs.get("transient") and len(shown) < MAX_WIDGETS:
            kwargs["transient"] = {"display_id": uuid.uuid4().hex}
            shown.append((widget, data, metadata, kwargs["transient"]))
        return publish(data, metadata, *args, **kwargs)

    with replaced(vars(shell.display_pub), publish=remember):
        yield
    for widget, data, metadata, transient in shown:
        # A widget whose repr fails keeps its first text.
        with contextlib.suppress(Exception):
            text = _text(widget)
            if text != data.get("text/plain"):
                publish({**data, "text/plain": text}, metadata, transient=transient, update=True)
