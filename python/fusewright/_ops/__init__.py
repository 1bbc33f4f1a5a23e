"""Every operation, with PyTorch's name and keywords where PyTorch has it.

Each public function that these modules define is `fw.name`. It is also a method of `Value` if its
first parameter is `input`, and it serves the ATen operator of its name.
"""

import inspect
from typing import TYPE_CHECKING

from fusewright._ops.activations import *
from fusewright._ops.gradients import *
from fusewright._ops.indexing import *
from fusewright._ops.math import *
from fusewright._ops.norms import *
from fusewright._ops.quantization import *
from fusewright._ops.random import *
from fusewright._ops.reductions import *
from fusewright._ops.scans import *
from fusewright._ops.views import *
from fusewright._ops.windows import *
from fusewright._value import Value

NAMES = [
    name
    for name, member in globals().items()
    if inspect.isfunction(member) and member.__module__.startswith(__name__)
]
for _name in NAMES:
    if globals()[_name].__code__.co_varnames[0] == "input" and not hasattr(Value, _name):
        setattr(Value, _name, globals()[_name])

if not TYPE_CHECKING:  # A type checker follows the imports, and could not read this list.
    __all__ = list(NAMES)
