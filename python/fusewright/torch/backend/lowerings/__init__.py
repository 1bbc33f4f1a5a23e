"""Importing this fills `LOWERINGS`."""

from . import norms, pointwise, reductions, views

__all__ = ["norms", "pointwise", "reductions", "views"]
