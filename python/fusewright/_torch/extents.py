"""The extents of a function's results, as formulas in the symbolic extents of its arguments.

A trace needs plain integers. So the function is traced at several sizes, and each extent gets the
simplest formula that fits them all. Every call checks the prediction before it writes anything.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

Extent = int | torch.SymInt


class Sample(NamedTuple):
    """What one trace shows."""

    extents: list[int]
    """Of all its results."""
    steps: int


Measure = Callable[[list[tuple[int, ...]]], Sample | None]
"""Traces for these shapes of the arguments, unless the function refuses them."""

# Stands in for a size that depends on data. It has many divisors.
_GUESS = 48
_MAX_TERMS = 3
_MAX_DIVISOR = 64
_NEAR = lambda n: n + 1, lambda n: n + 2, lambda n: 3 * n, lambda n: 8 * n, lambda n: min(n, 2)
# These find what only a long axis meets, such as a crop or a padding to whole blocks.
_FAR = lambda n: 64 * n + 1, lambda n: 4096 * n


def example(extent: Any) -> int:
    """Its value in the call that is being traced. Unlike `int`, this adds no guard."""
    if not isinstance(extent, torch.SymInt):
        return int(extent)
    return int(extent.node.expr.xreplace(_examples([extent])))


def _examples(extents: Sequence[torch.SymInt]) -> dict[Any, int]:
    return {
        symbol: int(extent.node.shape_env.backed_var_to_val.get(symbol, _GUESS))
        for extent in extents
        for symbol in sorted(extent.node.expr.free_symbols, key=str)
    }


def predict(shapes: Sequence[Sequence[Extent]], measure: Measure, now: Sample) -> list[Any]:
    """`now` is the trace of the example. Where no formula fits, the sizes become constants."""
    symbolic = [n for shape in shapes for n in shape if isinstance(n, torch.SymInt)]
    atoms = list({n.node.expr: n for n in symbolic if n.node.expr.free_symbols}.values())
    base = _examples(atoms)
    samples, costs = [([example(atom) for atom in atoms], now.extents)], {now.steps}
    for changes in (_NEAR, _FAR):
        # A trace that loops over an axis would take too long at a far size.
        for values in _probes(base, changes) if len(costs) == 1 else ():

            def at(n: Extent, values: dict[Any, int] = values) -> int:
                return int(n.node.expr.xreplace(values)) if isinstance(n, torch.SymInt) else n

            ranges = atoms[0].node.shape_env.var_to_range
            if any(n not in ranges[symbol] for symbol, n in values.items()):
                continue
            if (found := measure([tuple(map(at, shape)) for shape in shapes])) is not None:
                samples.append(([at(atom) for atom in atoms], found.extents))
                costs.add(found.steps)

    if all(len(extents) == len(now.extents) for _, extents in samples):
        inputs = [sizes for sizes, _ in samples]
        formulas = [
            _fit(atoms, inputs, [y[i] for _, y in samples]) for i in range(len(now.extents))
        ]
        if all(formula is not None for formula in formulas):
            return formulas
    for atom in atoms:
        torch._check(atom == example(atom))
    return now.extents


def _probes(
    base: dict[Any, int], changes: Sequence[Callable[[int], int]]
) -> Iterator[dict[Any, int]]:
    """Changes each symbol alone, those that are equal together, and all at once."""
    groups = [(symbol,) for symbol in base]
    groups += [tuple(s for s in base if base[s] == value) for value in base.values()]
    for group in dict.fromkeys([*groups, tuple(base)] if base else []):
        for change in changes:
            yield base | {symbol: change(base[symbol]) for symbol in group}
    if len(base) > 1:
        yield {symbol: value * (2 + i) for i, (symbol, value) in enumerate(base.items())}


def _fit(atoms: list[Any], inputs: list[list[int]], extents: list[int]) -> Any:
    """Tries (a * t + b) // q, where t is a product or a sum of a few of the atoms."""
    if len(set(extents)) == 1:
        return extents[0]
    for count in range(1, _MAX_TERMS + 1):
        for chosen in itertools.combinations_with_replacement(range(len(atoms)), count):
            for combine in (math.prod, sum):
                terms = [combine([sizes[i] for i in chosen]) for sizes in inputs]
                if line := _line(terms, extents):
                    a, b, q = line
                    scaled = a * combine([atoms[i] for i in chosen]) + b
                    return scaled if q == 1 else scaled // q
    return None


def _line(terms: list[int], extents: list[int]) -> tuple[int, int, int] | None:
    points = sorted(zip(terms, extents, strict=True))
    run, rise = points[-1][0] - points[0][0], points[-1][1] - points[0][1]
    for q in range(1, _MAX_DIVISOR + 1) if run else ():
        a = round(rise * q / run)
        lowest = max(y * q - a * t for t, y in points)
        highest = min(y * q + q - 1 - a * t for t, y in points)
        # Several offsets may fit. Rounding down and rounding up are the likeliest.
        for b in (0, q - 1, lowest):
            if a and lowest <= b <= highest and (q == 1 or a == 1 or b == 0):
                return a, b, q
    return None
