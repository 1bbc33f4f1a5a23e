"""What `torch.compile`'s `mode` and `options` mean to us."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from .report import Report

# Whether each of PyTorch's modes replays CUDA graphs. We have nothing to autotune.
_MODES = {
    "default": False,
    "lite": False,
    "max-autotune-no-cudagraphs": False,
    "max-autotune": True,
    "reduce-overhead": True,
}
_INDUCTORS_NAMES = {"triton.cudagraphs": "cudagraphs", "layout_optimization": "channels_last"}


@dataclass(frozen=True)
class Options:
    report: Report = field(default_factory=Report)
    cudagraphs: bool = False
    round_like_eager: bool = False
    batch_invariant: bool = False
    channels_last: bool = True

    @property
    def numerics(self) -> dict[str, bool]:
        """The options that are `fw.jit`'s."""
        return {"round_like_eager": self.round_like_eager, "batch_invariant": self.batch_invariant}

    @classmethod
    def parse(cls, mode: str | None, options: Mapping[str, Any] | None) -> "Options":
        if mode is not None and mode not in _MODES:
            raise ValueError(f"fusewright: the mode {mode!r} is not one of {', '.join(_MODES)}")
        given = {_INDUCTORS_NAMES.get(key, key): value for key, value in (options or {}).items()}
        types: dict[str, Any] = {option.name: option.type for option in fields(cls)}
        for key, value in given.items():
            if key not in types:
                raise ValueError(f"fusewright: the option {key!r} is not one of {', '.join(types)}")
            if not isinstance(value, types[key]):
                wanted = types[key].__name__
                raise TypeError(f"fusewright: the option {key!r} must be a {wanted}, got {value!r}")
        return cls(**{"cudagraphs": _MODES[mode or "default"], **given})
