#!/usr/bin/env python3
"""Draws the CSV of `fusewright bench --format csv`: a picture for each suite and device.

Each operator gets a panel with a line for each contestant over the shapes, the band between the
20th and 80th percentiles, and the floor. A suite's operators that ran on one shape share a panel.
"""

import argparse
import csv
import math
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

COLUMNS = ("fuser", "device", "suite", "operator", "shape", "time", "p20", "p80", "gb_per_s")
# Any other contestant is a peer, and takes the next of the spare colours.
STYLES: dict[str, dict[str, Any]] = {
    "eager": {"color": "#d9822b", "marker": "s"},
    "fused": {"color": "#1f62c4", "marker": "o", "zorder": 3},
    "floor": {"color": "#444444", "marker": "_", "linestyle": "--", "markersize": 12},
}
SPARE_COLOURS = ("#2e9e5b", "#a04bc2", "#c23b4b", "#7a6a3a")
UNITS = {"time": "time (µs), lower is better", "gbps": "GB/s, higher is better"}
MAX_PANELS_ACROSS = 4


@dataclass(frozen=True)
class Point:
    fuser: str
    device: str
    suite: str
    operator: str
    shape: str
    value: float
    low: float
    high: float


def read_points(path: Path, metric: str) -> list[Point]:
    """The rows that have the metric; skipped and failed cases have none."""
    points = []
    with path.open(newline="", encoding="utf-8") as file:
        reader = csv.DictReader(file, restval="")
        missing = [name for name in COLUMNS if name not in (reader.fieldnames or ())]
        if missing:
            header = ",".join(reader.fieldnames or ())
            for separator, name in {";": "semicolons", "\t": "tabs"}.items():
                if separator in header:
                    raise ValueError(f"{path} is separated by {name}; save it with commas")
            raise ValueError(f"{path} has no column {', '.join(missing)}")
        for row in reader:
            # Files that were joined end to end repeat the header.
            if row["time"] in ("", "time") or (metric == "gbps" and not row["gb_per_s"]):
                continue
            try:
                figures = [float(row[name]) for name in ("time", "p20", "p80")]
                if metric == "gbps":
                    figures = [float(row["gb_per_s"]) * figures[0] / time for time in figures]
            except (ValueError, ZeroDivisionError) as error:
                raise ValueError(f"{path}, line {reader.line_num}: {error}") from error
            fuser, device, suite, operator, shape = (row[name] for name in COLUMNS[:5])
            points.append(
                Point(fuser, device, suite, operator, shape, figures[0], min(figures), max(figures))
            )
    if not points:
        raise ValueError(f"{path} holds no timings")
    return points


def grouped(points: Iterable[Point], key: Callable[[Point], str]) -> dict[str, list[Point]]:
    """In order of first appearance."""
    groups = defaultdict(list)
    for point in points:
        groups[key(point)].append(point)
    return groups


def panels_of(points: list[Point]) -> dict[str, list[Point]]:
    panels = defaultdict(list)
    for operator, own in grouped(points, lambda point: point.operator).items():
        if len({point.shape for point in own}) > 1:
            panels[operator] = own
        else:
            panels[""] += [replace(point, shape=operator) for point in own]
    return panels


def draw_panel(
    axes: Axes, title: str, points: list[Point], styles: dict[str, dict[str, Any]], metric: str
) -> None:
    shapes = list(grouped(points, lambda point: point.shape))
    for fuser, own in grouped(points, lambda point: point.fuser).items():
        own.sort(key=lambda point: shapes.index(point.shape))
        positions = [shapes.index(point.shape) for point in own]
        lows, highs = [point.low for point in own], [point.high for point in own]
        style = {"markersize": 4, "linewidth": 1.4, **styles[fuser]}
        if title:
            axes.fill_between(positions, lows, highs, color=style["color"], alpha=0.2, linewidth=0)
        else:
            # Different operators: a line between them would mean nothing.
            style["linestyle"] = "none"
            axes.vlines(positions, lows, highs, color=style["color"], alpha=0.4, linewidth=3)
        axes.plot(positions, [point.value for point in own], label=fuser, **style)
    axes.set_title(title, fontsize=10, parse_math=False)
    axes.set_xticks(range(len(shapes)))
    axes.set_xticklabels(
        shapes, rotation=45, ha="right", rotation_mode="anchor", fontsize=7, parse_math=False
    )
    if metric == "time":
        axes.set_yscale("log")
        plain = FuncFormatter(lambda value, _: f"{value:g}")
        low, high = axes.get_ylim()
        axes.yaxis.set_major_formatter(plain)
        axes.yaxis.set_minor_formatter(plain if high < 10 * low else NullFormatter())
    else:
        axes.set_ylim(bottom=0)
    axes.tick_params(axis="y", which="both", labelsize=8)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def draw_suite(title: str, points: list[Point], metric: str) -> Figure:
    peers = [name for name in grouped(points, lambda point: point.fuser) if name not in STYLES]
    styles = STYLES | {
        name: {"color": SPARE_COLOURS[i % len(SPARE_COLOURS)], "marker": "^"}
        for i, name in enumerate(peers)
    }
    panels = panels_of(points)
    down = math.ceil(len(panels) / MAX_PANELS_ACROSS)
    across = math.ceil(len(panels) / down)
    figure = Figure(figsize=(max(4.4 * across, 11), 3.6 * down + 1), layout="constrained")
    legend: dict[str, Artist] = {}
    for index, (operator, own) in enumerate(panels.items()):
        axes = figure.add_subplot(down, across, index + 1)
        draw_panel(axes, operator, own, styles, metric)
        legend |= {str(line.get_label()): line for line in axes.get_lines()}
    figure.suptitle(f"{title}: {UNITS[metric]}", x=0.01, ha="left", parse_math=False)
    figure.legend(
        handles=list(legend.values()), loc="outside lower center", ncols=len(legend), frameon=False
    )
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, metavar="RESULTS.csv")
    parser.add_argument("directory", type=Path, metavar="DIR")
    parser.add_argument("--metric", choices=UNITS, default="gbps", help="by default, GB/s")
    arguments = parser.parse_args()
    try:
        points = read_points(arguments.results, arguments.metric)
        arguments.directory.mkdir(parents=True, exist_ok=True)
        for title, own in grouped(points, lambda p: f"{p.suite} on {p.device}").items():
            stem = re.sub(r"\W", "_", f"{own[0].suite}_{own[0].device}_{arguments.metric}")
            path = arguments.directory / f"{stem}.png"
            draw_suite(title, own, arguments.metric).savefig(path, dpi=110)
            print(path)
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"plot.py: {error}")


if __name__ == "__main__":
    main()
