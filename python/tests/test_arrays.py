"""NumPy and CuPy."""

import subprocess
import sys

import numpy as np
import pytest

import fusewright as fw


@pytest.fixture(params=["numpy", pytest.param("cupy", marks=pytest.mark.cuda)])
def xp(request):
    return pytest.importorskip(request.param)


def expect_equal(xp, actual, expected):
    assert type(actual) is xp.ndarray
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float16", "float64"])
def test_each_type_comes_back_as_the_callers_kind(xp, dtype):
    x = np.arange(6).astype(dtype)
    expect_equal(xp, fw.jit(fw.add)(xp.asarray(x), xp.asarray(x)), x + x)


@pytest.mark.parametrize("key", [np.s_[::-1, ::-2], np.s_[1:, 1], np.s_[:0], np.s_[1, 1, ...]])
def test_any_strides_are_read_in_place(xp, key):
    x = np.arange(12, dtype="float32").reshape(3, 4)
    expect_equal(xp, fw.jit(lambda x: x * 2)(xp.asarray(x)[key]), x[key] * 2)


def test_results_keep_the_order_of_dimensions(xp):
    x = xp.asarray(np.ones((3, 4), "float32")).T
    assert fw.jit(fw.exp)(x).strides == x.strides


def test_a_returned_view_shares_memory(xp):
    x = xp.asarray(np.arange(12.0).reshape(3, 4))
    view = fw.jit(lambda x: x[1:, 2])(x[::-1])
    x[0, 2] = -1
    expect_equal(xp, view, np.array([6.0, -1.0]))


def test_temporaries_and_seeds_work(xp):
    f = fw.eager(lambda x, seed: fw.dropout(x + 1, 0.5, seed).amax())
    expect_equal(xp, f(xp.asarray(np.ones(99)), 7), np.array(4.0))
    with pytest.raises(TypeError, match="dropout: .* pass seed="):
        fw.jit(fw.dropout)(xp.asarray(np.ones(99)))


def test_read_only_arrays_and_numpys_scalars_are_taken():
    x = np.broadcast_to(np.float32(3), (2, 2))
    f = fw.jit(lambda x, k, n: np.float32(0.5) * x * k + n)
    expect_equal(np, f(x, np.float32(4), np.int64(1)), np.full((2, 2), 7, "float32"))


def assigned(x):
    y = np.zeros_like(x)
    y[::-1, 1:] = x[:, :-1]
    y[y < 0] = -1
    y[0] += 1
    return np.exp(y, out=y)


NUMPY_CODE = [
    assigned,
    lambda x: x * isinstance(x, np.ndarray) * np.finfo(x.dtype).eps / x.size * x.dtype.type(2),
    lambda x: x.astype("f4").astype(float).sum(1, np.float64) + (x * 3).astype(int)[:, 0],
    lambda x: np.tile(x, 2) + x.repeat(2, axis=1) + np.roll(np.hstack([x, -x]), 1),
    lambda x: np.pad(x, 1, "edge") + np.pad(x, 1, "reflect") * np.pad(x, 1, "wrap"),
    lambda x: np.triu(x, 1) + np.tril(np.outer(x[:, 0], x[0])) + np.vstack([x[0], x[1:]]),
    lambda x: np.nanmean(np.where(x > 1, np.nan, x), 1) + np.ptp(x, 1) * np.count_nonzero(x > 0),
    lambda x: np.hypot(x * 1e200, x[::-1] * 1e200) * np.arange(4, like=x),
    lambda x: np.take_along_axis(x, x.argmax(1, keepdims=True) - 4, 1) + x.take(x.argmin(1), 1),
    lambda x: np.stack([x, -x])[1, :, [0, 2]],
    lambda x: np.exp(-np.abs(x)) + np.arctan2(x, 2) * np.float32(0.5),
    lambda x: np.where(np.float64(0) < x, np.sign(x), np.fmax(x, -1)),
    lambda x: np.var(x) + np.std(x, 0, ddof=1) + x.std() + x.var(axis=1, keepdims=True),
    lambda x: x.max(1) - x.min(axis=1) + np.add.reduce(x.T) + np.linalg.norm(x, axis=-1),
    lambda x: np.mean((x * 3).astype(np.int32), axis=0),
    lambda x: np.sum(x, axis=()) + x.clip(0, None) + np.round(x, 1),
    lambda x: np.cumsum(x) + np.flip(x).ravel(),
    lambda x: np.concatenate(
        np.split(np.moveaxis(np.expand_dims(x, 0), 0, -1), [1], axis=1)[::-1], 1
    ),
    lambda x: np.diff(np.pad(x, ((0, 1), (2, 0)), constant_values=7)),
    lambda x: np.any(x > 1, axis=1),
    lambda x: x.argmax(axis=0) + np.ones_like(x, dtype=np.int64).transpose()[:, 0],
]


def test_numpys_spellings_have_numpys_meanings():
    x = np.random.default_rng(0).normal(size=(3, 4))
    results = fw.jit(lambda x: [f(x) for f in NUMPY_CODE])(x)
    for result, function in zip(results, NUMPY_CODE, strict=True):
        np.testing.assert_allclose(result, function(x), rtol=1e-11, strict=True)
    np.testing.assert_allclose(fw.jit(lambda x: x.var())(x), x.var(ddof=1))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (np.sort, "sort: is not among the operations"),
        (np.asarray, "has no elements while it is traced"),
        (lambda x: np.exp(x, out=x), "exp: an argument cannot be written to"),
        (lambda x: np.sum(x, where=x > 0), "sum: .* keyword argument 'where'"),
    ],
)
def test_numpys_code_that_cannot_be_traced_is_refused(function, message):
    with pytest.raises(TypeError, match=message):
        fw.jit(function)(np.ones(3))


def test_numpy_alone_does_not_import_pytorch():
    program = (
        "import sys, numpy, fusewright as fw\n"
        "assert fw.jit(fw.cast)(numpy.ones(1), fw.i32) == 1 and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_process_ends_cleanly_while_a_daemon_thread_makes_calls():
    program = (
        "import threading, time, numpy, fusewright as fw\n"
        "f, x = fw.eager(lambda x: -(x + 1) * 2), numpy.ones(1)\n"  # It needs scratch memory.
        "f(x)\n"
        "for _ in range(8):\n"
        "  threading.Thread(target=lambda: all(f(x) for _ in range(10**12)), daemon=True).start()\n"
        "time.sleep(0.01)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


@pytest.mark.cuda
def test_cupys_current_stream_is_used():
    cupy = pytest.importorskip("cupy")
    f, x = fw.jit(lambda x: x + 1), cupy.asarray(np.zeros(8, "float32"))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        f(x)
        stream.begin_capture()
        y = f(x)
        graph = stream.end_capture()
        x.set(np.full(8, 5, "float32"))
        graph.launch(stream)
        stream.synchronize()
    assert y.tolist() == [6] * 8
