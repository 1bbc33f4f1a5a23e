import gc
import logging
import os
import tempfile

import pytest
import torch

# Tests count compilations, so they start from an empty kernel cache and leave the user's alone.
_kernel_cache = tempfile.TemporaryDirectory()
os.environ["FUSEWRIGHT_CACHE_DIR"] = _kernel_cache.name


# Pytest listens to each logger that does not propagate, and PyTorch would then print every graph.
logging.getLogger("torch.__trace").propagate = True


# Tracing makes many objects, and each collection would walk all of PyTorch's and its tests' too.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _no_quiet_fallback(caplog):
    """The back end hands what it fails on to PyTorch, which would hide its faults from a test."""
    yield
    records = caplog.get_records("call")
    assert not [
        r.getMessage() for r in records if r.name.startswith("fusewright") and r.levelno > 20
    ]
