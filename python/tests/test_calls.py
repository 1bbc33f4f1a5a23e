"""The cache of calls, `into`, `compare`, and the package as a whole."""

import ast
import collections
import dataclasses
import enum
import graphlib
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from comparing import sample

import fusewright as fw

ROOT = Path(__file__).parents[2]


class Wrapper(torch.Tensor):
    """As a `DTensor` is: it has a layout and an offset, but no memory."""

    @classmethod
    def __torch_dispatch__(cls, *args, **kwargs):
        raise NotImplementedError


def freed():
    x = torch.ones(8)[4:]
    x.untyped_storage().resize_(0)
    return x


def outcome(function, *args):
    try:
        y = function(*args)
    except (TypeError, fw.Error) as error:
        return type(error), str(error)
    has_elements = isinstance(y, np.ndarray) or (type(y) is torch.Tensor and not y.is_meta)
    return type(y), y.dtype, getattr(y, "requires_grad", None), has_elements and repr(y.tolist())


def expect_warm_like_cold(define, calls):
    """Every call comes after every other, since the first round leaves them all in the cache."""
    cold, shared = [outcome(define(), *args) for args in calls], define()
    for order in (calls, calls[::-1]):
        assert [outcome(shared, *args) for args in order][:: 1 if order is calls else -1] == cold


def test_any_array_gives_the_same_warm_as_cold():
    ones = torch.ones(8)
    arrays = [ones[:4], ones[4:], ones[:4].clone().requires_grad_(), torch._neg_view(ones[:4])]
    arrays += [
        torch._subclasses.FakeTensorMode().from_tensor(ones[4:]),
        ones.to("meta")[4:],
        freed(),
    ]
    arrays += [Wrapper._make_wrapper_subclass(Wrapper, (4,), (1,), 4), ones[:4].to_sparse()]
    arrays += [torch._efficientzerotensor(8)[4:], np.ones(4, "f4"), np.ones(4, ">f4")]
    arrays += [
        np.ma.array(np.ones(4, "f4"), mask=[0, 0, 1, 1]),
        np.frombuffer(bytes(17), "f4", 4, 1),
    ]
    expect_warm_like_cold(lambda: fw.jit(fw.sum), [(x,) for x in arrays])


def test_the_strides_of_a_result_do_not_depend_on_earlier_calls():
    double, plain = fw.jit(lambda x: x * 2), torch.ones(2, 1, 3)
    for x in (plain, plain.view(2, 3, 1).mT, plain):
        assert double(x).stride() == x.stride()


def test_any_constant_gives_the_same_warm_as_cold():
    @dataclasses.dataclass(frozen=True)
    class Box:
        inside: float

    one, point = enum.IntEnum("One", "one").one, collections.namedtuple("Point", "x")
    alike = [1, 1.0, True, one, np.float32(1), 0.0, -0.0, (1,), (1.0,), point(1), Box(1), Box(1.0)]
    alike += [torch.float32, fw.f32, "float32", np.dtype("f4"), np.float32]
    names = {}

    def tell(x, keyed=(), static=None):
        return x * names.setdefault(repr((list(keyed), static)), len(names))

    x = torch.ones(1)
    calls = [(x, {key: None}) for key in alike] + [(x, (), constant) for constant in alike]
    expect_warm_like_cold(lambda: fw.jit(tell, static="static"), calls)


def adam(p, m, g, rate):
    m = 0.9 * m + 0.1 * g
    return p - rate * m, m


def test_into_updates_in_place_and_counts_the_writes(device):
    step, (p, m, g) = fw.jit(adam), (sample((5, 3), device=device) for _ in range(3))
    p.requires_grad_()
    loss = p.square().sum()
    with torch.no_grad():
        for rate in (0.5, 0.25):
            expected = adam(p, m, g, rate)
            step.into((p, m), p, m, g, rate=rate)
            torch.testing.assert_close((p, m), expected)
    assert (p._version, m._version, g._version) == (2, 2, 0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(fw.Error, match="`into` records no gradient"):
        step.into((p, m), p, m, g, rate=0.5)


def test_into_notices_when_an_array_updated_in_place_meets_another_argument():
    add, x = fw.jit(lambda a, b: a + b.flip(0)), np.arange(8.0)
    first = x[:4]
    add.into(first, first, x[4:])
    add.into(first, first, first)
    assert x[:4].tolist() == [14] * 4
    with pytest.raises(fw.Error, match="overlaps argument 1"):
        add.into(first, first, x[2:6])


def test_a_spec_that_is_both_argument_and_output_is_planned_in_place():
    flip, spec = fw.jit(lambda x: x.flip(0) + 1), fw.Spec((1 << 16,))
    assert flip.plan_into(fw.Spec((1 << 16,)), spec).scratch_bytes == 0
    assert flip.plan_into(spec, spec).scratch_bytes >= 4 << 16


def test_into_checks_its_outputs_at_every_call():
    flip, x, other = fw.jit(lambda x: x.flip(0) + 1), np.arange(8.0), np.zeros(4)
    flip.into(other, x[:4])
    flip.into(x[:4], x[:4])
    assert x.tolist() == [4, 3, 2, 1, 4, 5, 6, 7] and other.tolist() == [4, 3, 2, 1]
    other.flags.writeable = False
    for output, message in {
        "x[2:6]": "overlaps argument 0",
        "other": "is read-only",
        "x[4:7]": r"is f64\[3\], but",
        "(x[4:], x[4:])": "was given 2 outputs",
    }.items():
        with pytest.raises(fw.Error, match=message):
            flip.into(eval(output), x[:4])
    with pytest.raises(TypeError, match="output 0 is a float"):
        flip.into(1.0, x[:4])
    with pytest.raises(TypeError, match=r"keys are \['b', 'a'\], not \['a', 'b'\]"):
        fw.jit(lambda x: {"a": x + 1, "b": -x}).into({"b": x[:2], "a": x[2:4]}, x[6:])


def test_the_plan_for_into_depends_on_where_the_outputs_lie():
    flip, x = fw.jit(lambda x: x.flip(0) + 1), np.arange(8.0)
    assert flip.plan_into(np.empty(8), x).scratch_bytes == 0 < flip.plan_into(x, x).scratch_bytes


def test_into_compiles():
    torch._dynamo.reset()
    step, (p, m, g) = fw.jit(adam), (sample((3,)) for _ in range(3))
    expected = adam(p, m, g, 0.5)
    torch.compile(lambda *xs: step.into(xs[:2], *xs, 0.5), backend="aot_eager", fullgraph=True)(
        p, m, g
    )
    torch.testing.assert_close((p, m), expected)


def test_compare_times_each_way_of_doing_the_work(device):
    x = sample((64, 32), device=device)
    both = fw.compare(lambda x, k: (x * k).softmax(-1), x, 2.0)
    assert (both.eager.kernels, both.fused.kernels, both.bytes) == (2, 1, 2 * x.nbytes)
    assert min(both.eager.time, both.fused.time, both.floor.time, both.pytorch) > 0
    assert "floor" in str(both) and "PyTorch" in str(both)
    assert fw.compare(fw.jit(fw.dropout), x).pytorch is None


def test_ctrl_c_ends_a_first_call_of_many_kernels():
    def many(x):
        for k in range(2, 200):
            x = (x * k).sin() + k
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        return x

    previous, before = signal.signal(signal.SIGALRM, signal.default_int_handler), fw.stats()
    try:
        with pytest.raises(KeyboardInterrupt):
            fw.eager(many)(np.ones(3))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert fw.stats().compilations - before.compilations < 300


def test_kernels_keep_subnormals_whatever_pytorch_is_set_to():
    x = torch.full((1 << 20,), 1e-40)
    torch.set_flush_denormal(True)
    try:
        y = fw.jit(lambda x: x * 2)(x)
    finally:
        torch.set_flush_denormal(False)
    assert bool((y.view(torch.int32) != 0).all())


def test_a_child_forked_after_pytorchs_threads_ran_may_import_us():
    program = (
        "import os, sys, torch\n"
        "torch.set_num_threads(2); x = torch.ones(1 << 20).exp()\n"
        "if os.fork(): sys.exit(os.wait()[1] != 0)\n"
        "import fusewright as fw, signal\n"
        "signal.alarm(60); fw.set_threads(2)\n"
        "os._exit(int(fw.jit(fw.neg)(x)[-1] != -x[0]))"
    )
    subprocess.run([sys.executable, "-c", program], check=True, timeout=90)


def test_the_version_is_the_packages():
    assert re.search(
        f'^version = "{fw.__version__}"$', (ROOT / "pyproject.toml").read_text(), re.MULTILINE
    )


def test_no_modules_import_each_other_in_a_circle():
    top = Path(fw.__file__).parent
    files = {
        ".".join(file.relative_to(top.parent).with_suffix("").parts).removesuffix(".__init__"): file
        for file in [*top.rglob("*.py"), top / "_core.pyi"]
    }

    def imports(name):
        package = name.split(".")[: None if files[name].stem == "__init__" else -1]
        for node in ast.walk(ast.parse(files[name].read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                parents = package[: len(package) + 1 - node.level] if node.level else []
                base = ".".join(filter(None, [*parents, node.module]))
                yield from (
                    x if (x := f"{base}.{alias.name}") in files else base for alias in node.names
                )

    graph = {name: set(imports(name)) & files.keys() - {name} for name in files}
    assert "fusewright._call" in graph["fusewright._jit"]
    graphlib.TopologicalSorter(graph).prepare()
