"""Reads a matplotlib figure back into the chart objects of the E2B SDKs.

matplotlib is imported inside the functions: it is loaded already if there is a figure.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

MAX_POINTS = 100_000
# As "Time (s)" or "Mass [kg]".
UNIT = re.compile(r"\(([^()]+)\)\s*$|\[([^\[\]]+)\]\s*$")

Chart = dict[str, Any]


def describe(figure: Any) -> Chart | None:
    panels = [_panel(axes) for axes in figure.axes if axes.get_label() != "<colorbar>"]
    title = figure._suptitle.get_text() if figure._suptitle else None
    if len(panels) == 1:
        return {**panels[0], "title": panels[0]["title"] or title}
    return {"type": "superchart", "title": title, "elements": panels} if panels else None


def _panel(axes: Any) -> Chart:
    title = axes.get_title() or axes.get_title("left") or axes.get_title("right") or None
    for read in (_pie, _bars, _boxes, _lines, _scatter):
        chart = read(axes)
        if chart and chart["elements"]:
            return {"title": title, **_labels(axes), **chart}
    return {"type": "unknown", "title": title, "elements": []}


def _labels(axes: Any) -> Chart:
    labels = {}
    for name, label in (("x", axes.get_xlabel()), ("y", axes.get_ylabel())):
        unit = UNIT.search(label)
        labels[f"{name}_label"] = label or None
        labels[f"{name}_unit"] = unit[1] or unit[2] if unit else None
    return labels


def _name(artist: Any, fallback: str) -> str:
    label = artist.get_label()
    return label if label and not label.startswith("_") else fallback


def _tick_namer(axis: Any) -> Callable[[float], str]:
    """Names a position by the tick whose slot it is in, or else by its number."""
    from matplotlib.ticker import ScalarFormatter

    numeric = isinstance(axis.get_major_formatter(), ScalarFormatter)
    labels = axis.get_ticklabels()
    ticks = [(at, labels[i].get_text()) for i, at in enumerate(axis.get_ticklocs()[: len(labels)])]

    def name(position: float) -> str:
        at, text = min(ticks, key=lambda tick: abs(tick[0] - position), default=(0, ""))
        return text if text and not numeric and abs(at - position) < 0.5 else f"{position:g}"

    return name


def _pie(axes: Any) -> Chart:
    from matplotlib.patches import Wedge

    wedges = [patch for patch in axes.patches if isinstance(patch, Wedge)]
    elements = [
        {"label": _name(w, ""), "angle": round(abs(w.theta2 - w.theta1), 4), "radius": w.r}
        for w in wedges
    ]
    return {"type": "pie", "elements": elements}


def _bars(axes: Any) -> Chart | None:
    from matplotlib.container import BarContainer

    groups = [each for each in axes.containers if isinstance(each, BarContainer)]
    if sum(map(len, groups)) > MAX_POINTS:
        return None
    elements = []
    for index, bars in enumerate(groups):
        lying = bars.orientation == "horizontal"
        name = _tick_namer(axes.yaxis if lying else axes.xaxis)
        for bar in bars:
            x, y, width, height = bar.get_bbox().bounds
            label = name(y + height / 2 if lying else x + width / 2)
            value = bar.get_width() if lying else bar.get_height()
            elements.append(
                {"group": _name(bars, f"Group {index}"), "label": label, "value": value}
            )
    return {"type": "bar", "elements": elements}


def _boxes(axes: Any) -> Chart | None:
    """A box is a closed rectangle. The lines that belong to it are centred on it."""
    from matplotlib.patches import PathPatch

    lines = [line.get_xydata() for line in axes.lines]
    paths: list[Any] = [patch.get_path() for patch in axes.patches if isinstance(patch, PathPatch)]
    shapes = lines + [path.vertices[:5] for path in paths]
    boxes = [s for s in shapes if len(s) == 5 and _is_rectangle(s)]
    if not boxes or len(lines) < 3 * len(boxes):
        return None
    # The outline starts across the box, along the axis of the categories.
    across = 0 if boxes[0][0][1] == boxes[0][1][1] else 1
    name = _tick_namer(axes.yaxis if across else axes.xaxis)
    lowest = min(line.get_zorder() for line in axes.lines)  # The mark of the mean lies above.
    elements = []
    for box in boxes:
        middle = (box[:, across].min() + box[:, across].max()) / 2
        low, high = box[:, 1 - across].min(), box[:, 1 - across].max()
        ends, medians = [low, high], []
        outliers: list[float] = []
        for line in axes.lines:
            points = line.get_xydata()
            if not len(points) or abs(points[:, across].mean() - middle) > 1e-6:
                continue
            values = points[:, 1 - across].tolist()
            if line.get_linestyle() == "None":
                outliers += values if line.get_zorder() == lowest else []
            elif len(points) == 2 and points[0][across] == points[1][across]:
                ends += values
            elif len(points) == 2 and points[0][across] == box[:, across].min():
                medians.append(values[0])
        if not medians:
            return None
        quartiles = {"first_quartile": low, "median": medians[0], "third_quartile": high}
        elements.append(
            {"label": name(middle), "min": min(ends), "max": max(ends), "outliers": outliers}
            | quartiles
        )
    return {"type": "box_and_whisker", "elements": elements}


def _is_rectangle(points: Any) -> bool:
    closed = (points[0] == points[4]).all()
    return bool(closed) and len(set(points[:, 0])) <= 2 and len(set(points[:, 1])) <= 2


def _lines(axes: Any) -> Chart | None:
    # Rules such as axhline are not drawn in the coordinates of the data.
    lines = [line for line in axes.lines if line.get_transform() == axes.transData]
    if len(lines) < len(_dots(axes)) or not lines:
        return None
    bare = all(line.get_linestyle() == "None" for line in lines)
    return _series(axes, "scatter" if bare else "line", [(e, e.get_xydata()) for e in lines])


def _dots(axes: Any) -> list[Any]:
    from matplotlib.collections import PathCollection

    return [each for each in axes.collections if isinstance(each, PathCollection)]


def _scatter(axes: Any) -> Chart | None:
    return _series(axes, "scatter", [(each, each.get_offsets()) for each in _dots(axes)])


def _series(axes: Any, kind: str, series: list[tuple[Any, Any]]) -> Chart | None:
    if sum(len(points) for _, points in series) > MAX_POINTS:
        return None
    chart: Chart = {"type": kind}
    readers = []
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        scale, read = _scale(axis)
        readers.append(read)
        chart[f"{name}_scale"] = scale
        chart[f"{name}_ticks"] = [read(float(tick)) for tick in axis.get_ticklocs()]
        chart[f"{name}_tick_labels"] = [label.get_text() for label in axis.get_ticklabels()]
    read_x, read_y = readers
    chart["elements"] = [
        {
            "label": _name(artist, f"Group {index}"),
            "points": [(read_x(x), read_y(y)) for x, y in points.tolist()],
        }
        for index, (artist, points) in enumerate(series)
    ]
    return chart


def _scale(axis: Any) -> tuple[str, Callable[[Any], Any]]:
    """The name of an axis's scale, and what turns its coordinates back into values."""
    from matplotlib import category, dates

    converter = axis.get_converter() if hasattr(axis, "get_converter") else axis.converter
    if isinstance(converter, category.StrCategoryConverter):
        names = {index: text for text, index in axis.units._mapping.items()}
        return "categorical", lambda at: names.get(at, at)
    if type(converter).__name__ == "PeriodConverter" and hasattr(axis, "freq"):
        from pandas import Period

        return "datetime", lambda at: Period(ordinal=int(at), freq=axis.freq).to_timestamp()
    if "Date" in type(converter).__name__:
        return "datetime", lambda at: dates.num2date(at) if at == at and at is not None else None
    return axis.get_scale(), lambda at: at
