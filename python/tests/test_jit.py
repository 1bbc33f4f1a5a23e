import collections
import concurrent.futures
import copy
import gc
import pickle
import subprocess
import sys
import threading
import weakref

import pytest
import torch
from comparing import sample

import fusewright as fw


@fw.jit
def axpy(a, x, y):
    """a * x + y."""
    return a * x + y


def counts_during(action):
    before = fw.stats()
    action()
    return fw.Stats(*(now - then for now, then in zip(fw.stats(), before, strict=True)))


def test_arguments_and_results_may_be_nested(device):
    @fw.jit
    def f(pair, named, *, bias=None, negate=False):
        total = pair[0] + pair[1][0] * named["scale"] + (0 if bias is None else bias)
        return {"total": -total if negate else total, "rest": [None, (pair[0] * 2,)]}

    x, y = sample((4,), device=device), sample((4,), device=device)
    expected = {"total": x + y * 3, "rest": [None, (x * 2,)]}
    torch.testing.assert_close(f((x, [y]), {"scale": 3}), expected)
    torch.testing.assert_close(f((x, [y]), {"scale": 3}, negate=True)["total"], -(x + y * 3))
    torch.testing.assert_close(f(bias=x, named={"scale": y}, pair=[x, [y]])["total"], 2 * x + y * y)


def test_keywords_are_told_apart_by_name(device):
    x, y = sample((4,), device=device), sample((4,), device=device)
    torch.testing.assert_close(axpy(2, x=x, y=y), 2 * x + y)
    torch.testing.assert_close(axpy(2, y=x, x=y), 2 * y + x)


def test_a_new_number_or_length_compiles_nothing(device):
    x, longer = sample((1000,), device=device), sample((1200,), device=device)
    axpy(2.0, x, x)
    warm = counts_during(lambda: torch.testing.assert_close(axpy(0.5, x, x), 1.5 * x))
    assert (warm.compilations, warm.launches, warm.plan_cache_hits) == (0, 1, 1)
    assert counts_during(lambda: axpy(2.0, longer, longer)).compilations == 0


def test_one_function_serves_each_layout_type_and_alignment(device):
    x = sample((9, 8), device=device)
    for view in (x[:8], x.view(-1)[1:65].view(8, 8), x[:8].T, x[0].expand(8, 8), x[:8].int()):
        torch.testing.assert_close(axpy(3, view, view), 4 * view)


def test_static_arguments_stay_python_values(device):
    @fw.jit(static=("dim", "scale"))
    def f(x, dim, scale=1):
        return x.sum(dim) * scale if scale else x

    x = sample((2, 3, 4), torch.int32, device)
    torch.testing.assert_close(f(x, 0), x.sum(0))
    torch.testing.assert_close(f(x, (1, 2), scale=1), x.sum((1, 2)))
    torch.testing.assert_close(f(x, (1, 2), scale=1.0), x.sum((1, 2)) * 1.0)
    assert f(x, 0, 0) is x


def test_types_shapes_and_functions_can_be_arguments(device):
    f = fw.jit(lambda x, dtype, shape, activation: activation(x).to(dtype).reshape(shape))
    x = sample((6,), device=device)
    expected = x.relu().half().view(2, 3)
    torch.testing.assert_close(f(x, torch.half, expected.shape, fw.relu), expected)


def test_a_jitted_function_is_inlined_into_another(device):
    x = sample((8,), device=device)
    outer = fw.jit(lambda x: axpy(2, x.exp(), y=x))
    assert len(outer.plan(x).kernels) == 1
    torch.testing.assert_close(outer(x), 2 * x.exp() + x)


def test_lazy_negation_is_honoured(device):
    x = sample((5,), device=device)
    torch.testing.assert_close(axpy(2, x, x), 3 * x)
    torch.testing.assert_close(axpy(2, torch._neg_view(x), x), -x)
    imaginary = torch.complex(x, x).conj().imag
    torch.testing.assert_close(axpy(2, imaginary, x), -x)


def test_results_are_ordinary_tensors(device):
    x = sample((5,), device=device)
    y = axpy(2, x, x)
    assert y.untyped_storage().resizable() and y._base is None
    with torch.inference_mode():
        assert axpy(2, x, x).is_inference()


def test_temporaries_between_kernels_work(device):
    f = fw.eager(lambda x: (x + 1).square().sum(0))
    x = sample((5, 3), device=device)
    assert f.plan(x).scratch_bytes > 0
    torch.testing.assert_close(f(x), (x + 1).square().sum(0))


def test_plans_show_kernels_and_need_no_memory_or_gpu(tmp_path):
    def swish(x):
        return x * x.sigmoid()

    spec = fw.Spec((128, 64), torch.bfloat16)
    (kernel,) = fw.jit(swish).plan_for("sm_90", spec).kernels
    assert "__global__" in kernel.source and kernel.name.startswith("swish")
    assert kernel.bytes == 2 * 128 * 64 * 2
    assert len(fw.eager(swish).plan(spec).kernels) == 2

    plan = fw.jit(swish, name="gate").plan(torch.ones(4))
    plan.dump(tmp_path)
    assert (tmp_path / "plan.txt").read_text() == str(plan)
    assert str(plan).startswith("gate for cpu")


def test_functions_keep_their_names_and_can_be_copied():
    assert (axpy.__name__, axpy.__doc__) == ("axpy", "a * x + y.")
    assert pickle.loads(pickle.dumps(axpy)) is axpy
    negate = fw.jit(lambda x: -x)
    negate(torch.ones(1))
    assert copy.deepcopy(negate)(torch.ones(1)) == -1


def test_neither_arguments_nor_a_functions_owner_are_kept_alive():
    class Owner:
        def __init__(self):
            self.function = fw.jit(self.double)

        def double(self, x):
            return (x * 2).exp()

    owner, x = Owner(), torch.ones(3, requires_grad=True)
    owner.function(x).sum().backward()
    owner.function(x.detach())
    references = weakref.ref(x), weakref.ref(owner)
    del x
    assert references[0]() is None
    del owner
    gc.collect()
    assert references[1]() is None


def test_threads_trace_compile_and_run_at_once(device):
    meeting = threading.Barrier(4, timeout=60)

    @fw.jit
    def f(x):
        meeting.wait()  # Passes only if tracing holds no lock that another thread's call needs.
        return x.cos() + 7

    xs = [sample((100,), device=device) for _ in range(4)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(f, xs)), [x.cos() + 7 for x in xs])


def test_other_threads_run_during_a_kernel():
    f = fw.jit(lambda x: (x[:, None] * x).sin().sum())
    x, go, ran = torch.rand(2000), threading.Event(), []
    f(x)
    helper = threading.Thread(target=lambda: go.wait() and ran.append(True))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # So that this thread keeps the GIL unless the call gives it up.
    try:
        helper.start()
        go.set()
        for _ in range(1000):
            if not ran:
                f(x)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        helper.join()


def test_the_command_runs_the_program():
    command = [sys.executable, "-m", "fusewright", "bench", "--list", "-k", "^micro/sum/"]
    assert subprocess.check_output(command, text=True).startswith("micro/sum/")


def test_the_nvrtc_of_a_wheel_is_found_without_pytorchs_help(tmp_path):
    if not fw._nvrtc.wheel_folders():
        pytest.skip("no wheel here holds NVRTC")
    program = (
        "import sys, fusewright as fw\n"
        "fw.jit(fw.neg).plan_for('sm_90', fw.Spec((8,))).dump(sys.argv[1])\n"
        "print(open('/proc/self/maps').read())"
    )
    maps = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)
    assert list(tmp_path.glob("*.ptx"))
    loaded = [line for line in maps.splitlines() if "libnvrtc" in line]
    assert loaded and all("/nvidia/" in line for line in loaded)


def test_named_tuples_that_compare_equal_are_traced_apart():
    ahead = collections.namedtuple("ahead", "scale shift")
    behind = collections.namedtuple("behind", "shift scale")
    affine = fw.jit(lambda x, c: x * c.scale + c.shift)
    x = torch.full((2,), 10, dtype=torch.int32)
    assert affine(x, ahead(2, 1)).tolist() == [21, 21]
    assert affine(x, behind(2, 1)).tolist() == [12, 12]
    assert affine(x, ahead(2.0, 1.0)).dtype == torch.float32


def test_rounding_like_eager_gives_pytorchs_bits(device):
    x = torch.tensor([448.0], dtype=torch.bfloat16, device=device)
    third = fw.jit(lambda x: (x / 3).float(), round_like_eager=True)
    inlined, unrounded = fw.jit(lambda x: (third(x), (x / 3).float()))(x)
    assert third(x).item() == inlined.item() == 149 < unrounded.item()
    ruled = fw.jit(lambda x: fw.with_gradient(x * 1, [x], lambda dy, y: [dy * third(y)]))
    assert torch.autograd.grad(ruled(x.requires_grad_()), x)[0].item() == 149


def test_a_batch_invariant_row_has_the_same_bits_and_gradient_in_any_batch(device):
    def results(x):
        y = norm(x.requires_grad_())
        return y[0], torch.autograd.grad(y, x, y.detach().sin())[0][0]

    norm = fw.jit(lambda x: x * x.square().sum(-1, keepdim=True).rsqrt(), batch_invariant=True)
    x = torch.randn(40, 100_003, device=device)
    torch.testing.assert_close(results(x[1:2].clone()), results(x[1:]), rtol=0, atol=0)
