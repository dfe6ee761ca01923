"""Runs cellgate beside its peers, and prints each figure and how it stands to its target."""

import argparse
import contextlib
import sys
import traceback
from pathlib import Path

import measure_cells
import measure_data
import measure_release
import measure_scale
import measure_starts
from harness import Gateway
from report import Report

MEASURES = {
    name: measure
    for module in (measure_cells, measure_starts, measure_scale, measure_data, measure_release)
    for name, measure in module.MEASURES.items()
}


class Scene(contextlib.ExitStack):
    """What one measure starts. All of it ends before the next."""

    def __init__(self, report, prepared):
        super().__init__()
        self.report, self.prepared = report, prepared

    def own(self, thing):
        self.callback(thing.close)
        return thing

    def cellgate(self, *flags):
        """With its defaults but for the flags, and its pool full."""
        gateway = self.own(Gateway("--pool", 2, *flags, prepared=self.prepared)).start()
        gateway.wait_for_pool()
        return gateway


def main():
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument("measures", nargs="*", help=f"default: all of {', '.join(MEASURES)}")
    parser.add_argument("--out", type=Path, help="a folder for results.md and performance.png")
    arguments = parser.parse_args()
    if unknown := set(arguments.measures) - set(MEASURES):
        parser.error(f"there is no measure {unknown.pop()}")
    report, failed = Report(), []
    with contextlib.closing(Gateway().start()) as first:
        first.wait_for_pool()
        first.stop()
        for name in arguments.measures or MEASURES:
            print(f"\n{name}", flush=True)
            try:
                with Scene(report, first.state_dir) as scene:
                    MEASURES[name](scene, report)
            except Exception:
                traceback.print_exc()
                failed.append(name)
    print(f"\n{report.tables()}")
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        (arguments.out / "results.md").write_text(report.tables())
        report.chart(arguments.out / "performance.png")
    if failed:
        sys.exit(f"These measures failed: {', '.join(failed)}")


main()
