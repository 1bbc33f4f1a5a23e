"""A small JIT fusion compiler for PyTorch, NumPy and CuPy.

import fusewright as fw

@fw.jit
def swiglu(x):
    a, b = x.chunk(2, dim=-1)
    return fw.silu(a) * b
"""

# isort: skip_file
from fusewright import _methods, _ops  # noqa: F401
from fusewright._compare import Comparison, compare
from fusewright._core import Error, Kernel, set_threads, threads
from fusewright._dtypes import DType, bf16, boolean, f16, f32, f64, i8, i32, i64, u8
from fusewright._dtypes import bfloat16, float16, float32, float64, int8, int32, int64, uint8
from fusewright._dtypes import f8_e4m3, f8_e5m2, f8_e8m0, i16
from fusewright._dtypes import float8_e4m3fn, float8_e5m2, float8_e8m0fnu, int16
from fusewright._jit import Function, eager, jit
from fusewright._ops import *
from fusewright._plan import Plan, Spec, Stats, stats
from fusewright._value import Value

__version__ = "0.1.0"

__all__ = ["Comparison", "Error", "Function", "Kernel", "Plan", "Spec", "Stats", "Value"]
__all__ += ["compare", "eager", "jit", "set_threads", "stats", "threads"]
__all__ += ["DType", "bf16", "boolean", "f16", "f32", "f64", "i8", "i32", "i64", "u8"]
__all__ += ["bfloat16", "float16", "float32", "float64", "int8", "int32", "int64", "uint8"]
__all__ += ["f8_e4m3", "f8_e5m2", "f8_e8m0", "i16"]
__all__ += ["float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "int16"]
__all__ += list(_ops.NAMES)
