"""Draws our speed against the best peer: a line per group, a dot per case."""

import pathlib
import statistics

import matplotlib
from matplotlib.figure import Figure

from bench.results import Row

AHEAD, BEHIND = "#1f77b4", "#d95f02"


def draw(groups: dict[str, list[Row]], path: pathlib.Path) -> None:
    speeds = {name: [speed for row in rows if (speed := row.speed_against(row.peers))] for name, rows in groups.items()}
    speeds = {name: values for name, values in speeds.items() if values}
    figure = Figure(figsize=(8, 1.1 + 0.27 * len(speeds)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="black", linewidth=0.8)
    for position, values in enumerate(speeds.values()):
        colors = [AHEAD if value >= 1 else BEHIND for value in values]
        axes.scatter(values, [position] * len(values), s=22, c=colors, alpha=0.6, linewidths=0)
        axes.scatter(statistics.geometric_mean(values), position, s=130, c="black", marker="|")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("Speed against the best peer (a dot per case; the bar is the geometric mean)")
    axes.set_yticks(range(len(speeds)), list(speeds))
    axes.invert_yaxis()
    axes.grid(color="0.92")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    # The same data gives the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "einfuse"}):
        figure.savefig(path, metadata={"Date": None})
