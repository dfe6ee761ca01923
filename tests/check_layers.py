"""Checks the includes of gateway/ against the layers that its CMakeLists.txt declares.

A folder includes only the folders that it uses. No door includes another, and no folders include
each other in a circle. Prints each fault, and exits with 1 if there is one.
"""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePath


def read_layers(root: Path) -> dict[str, set[str]]:
    calls = re.findall(r"^add_layer\((\w+)([^)]*)\)", (root / "CMakeLists.txt").read_text(), re.M)
    return {name: set(rest.partition("LINKS")[0].split()[1:]) for name, rest in calls}


def read_includes(root: Path) -> Iterator[tuple[PurePath, PurePath]]:
    for path in sorted(root.glob("*/**/*.[ch]")):
        for name in re.findall(r'^#include "gateway/(.+)"', path.read_text(), re.M):
            yield path.relative_to(root), PurePath(name)


def find_faults(root: Path) -> Iterator[str]:
    layers = read_layers(root)
    folders: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for position, (name, used) in enumerate(layers.items()):
        for other in sorted(used - set(list(layers)[:position])):
            yield f"{name} uses {other}, which does not come before it"
    for source, header in read_includes(root):
        layer, other = source.parts[0], header.parts[0]
        if source.parent == header.parent:
            continue
        folders.add(str(source.parent), str(header.parent))
        if other != layer and other not in layers.get(layer, ()):
            yield f"{source} includes {header}, but {layer} does not use {other}"
        elif layer == other == "doors" and header.parts[1] != "common":
            yield f"{source} includes {header}, which is another door's"
    try:
        folders.prepare()
    except graphlib.CycleError as error:
        yield f"These include each other: {', '.join(error.args[1])}"


if __name__ == "__main__":
    faults = list(find_faults(Path(sys.argv[1])))
    sys.exit("\n".join(faults) or None)
