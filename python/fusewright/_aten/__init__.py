"""The table of PyTorch's operations, which `fw.jit` and the `torch.compile` back end share.

An ATen operator becomes ours in the first of these ways that it has: a lowering that is registered
with `lowers`, a decomposition into other operators, or our operation of the same name.
"""

from . import indexing, norms, pointwise, reductions, views, windows  # noqa: F401
from .decompositions import decompositions
from .table import DTYPES, Lowering, Result, Unsupported, lower, lowering_for, lowers
from .tracing import call

__all__ = [
    "DTYPES",
    "Lowering",
    "Result",
    "Unsupported",
    "call",
    "decompositions",
    "lower",
    "lowering_for",
    "lowers",
]
