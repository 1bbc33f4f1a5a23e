"""Finding the NVRTC that PyTorch or NVIDIA's own wheels installed."""

import ctypes
import functools
import os
import sys
from pathlib import Path


def wheel_folders() -> list[Path]:
    """nvidia/cuda_nvrtc/lib for CUDA 12, and nvidia/cu13/lib from then on."""
    found = (file for root in sys.path for file in Path(root).glob("nvidia/*/lib/libnvrtc.so.*"))
    return list(dict.fromkeys(file.parent for file in found))


@functools.cache
def load() -> None:
    """Loads each version, so that the library finds by name the one that suits the driver."""
    if os.environ.get("FUSEWRIGHT_LIBNVRTC"):
        return
    for folder in wheel_folders():
        for file in (*folder.glob("libnvrtc-builtins.so.*"), *folder.glob("libnvrtc.so.*")):
            ctypes.CDLL(str(file))
