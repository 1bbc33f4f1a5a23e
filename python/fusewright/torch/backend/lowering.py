"""For adding lowerings from outside the package. They serve `fw.jit` too."""

from fusewright._aten.table import DTYPES, LOWERINGS, Result, Unsupported, lowers, widened

__all__ = ["DTYPES", "LOWERINGS", "Result", "Unsupported", "lowers", "widened"]
