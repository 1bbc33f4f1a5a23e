"""Python has no hook for `is`, and `isinstance` has one that native code shares. So where a traced
value should pass for a tensor in these, it looks at the code that is asking."""

import dis
import functools
import sys
from types import CodeType, FrameType


def is_users(frame: FrameType) -> bool:
    """Whether the code is neither ours nor an array library's."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package not in ("fusewright", "torch", "numpy", "cupy")


def is_checking_class(frame: FrameType) -> bool:
    """Whether the user's code is at a call of `isinstance`, or at a class in a `match`."""
    if frame.f_globals.get("__name__") == "abc" and frame.f_back:  # As for `numbers.Real`.
        frame = frame.f_back
    if not is_users(frame):
        return False
    *earlier, now = (step for step in _steps(frame.f_code) if step.offset <= frame.f_lasti)
    # A call starts at the same place in the source as the name of its function does.
    named = [_start(step) for step in earlier if step.argval == "isinstance"]
    return now.opname == "MATCH_CLASS" or (_start(now) in named and None not in _start(now))


def needs_pytorchs_types(frame: FrameType) -> bool:
    """Whether the user's function has a test such as `dtype is torch.float16`."""
    if not is_users(frame):
        return False
    steps, torch = _steps(frame.f_code), sys.modules.get("torch")
    return torch is not None and any(
        (module.argval, test.opname) == ("torch", "IS_OP")
        and isinstance(getattr(torch, str(name.argval), None), torch.dtype)
        for module, name, test in zip(steps, steps[1:], steps[2:], strict=False)
    )


@functools.lru_cache(256)
def _steps(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _start(step: dis.Instruction) -> tuple[int | None, int | None]:
    positions = step.positions or dis.Positions()
    return positions.lineno, positions.col_offset
