"""Figures and targets, as they are measured, and the tables and the chart made of them."""

import statistics
import time
from dataclasses import dataclass, field


def p99(samples):
    return sorted(samples)[min(len(samples) - 1, int(len(samples) * 0.99))]


def timed(action, *arguments):
    """In milliseconds."""
    start = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - start) * 1000


def interleave(actions, rounds, each=1):
    """Gives every action a turn in every round. Each returns its own measurement."""
    samples = {name: [] for name in actions}
    for _ in range(rounds):
        for name, action in actions.items():
            samples[name] += [action() for _ in range(each)]
    return samples


@dataclass
class Report:
    figures: list = field(default_factory=list)
    targets: list = field(default_factory=list)

    def figure(self, name, samples, unit):
        """Takes one value or a list, and returns the median."""
        samples = samples if isinstance(samples, list) else [samples]
        median = statistics.median(samples)
        tail = f"{p99(samples):.4g}" if len(samples) > 1 else ""
        self.figures.append(f"| {name} | {median:.4g} {unit} | {tail} | {len(samples)} |")
        print(self.figures[-1], flush=True)
        return median

    def all(self, prefix, samples, unit):
        return {
            name: self.figure(f"{prefix}: {name}", each, unit) for name, each in samples.items()
        }

    def target(self, name, value, most=None, least=None):
        # Below 1, the target is met.
        load = value / most if most else least / value
        bound = f"at most {most:.3g}" if most else f"at least {least:.3g}"
        row = f"| {name} | {value:.3g} | {bound} | {'met' if load <= 1 else '**missed**'} |"
        self.targets.append((name, load, row))
        print(row, flush=True)

    def tables(self):
        return "\n".join(
            [
                "| Measure | Result | Target | |\n|---|---|---|---|",
                *(row for _, _, row in self.targets),
                "\n| Figure | Median | p99 | Samples |\n|---|---|---|---|",
                *self.figures,
                "",
            ]
        )

    def chart(self, path):
        import matplotlib

        matplotlib.use("agg")
        from matplotlib import pyplot

        names, loads, _ = zip(*reversed(self.targets), strict=True)
        figure, axes = pyplot.subplots(figsize=(10, 0.3 * len(names) + 1), layout="constrained")
        axes.barh(names, loads, color=["#2a7f62" if load <= 1 else "#c8553d" for load in loads])
        axes.axvline(1, color="black", linewidth=1)
        axes.set_xlabel("Cost as a share of the target: left of the line meets it")
        axes.margins(y=0.01)
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, dpi=100)
