import collections

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import fusewright as fw

X = torch.ones(2, 3)
double = fw.jit(lambda x: x * 2, name="double")


def write(x):
    x[0] = 1


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, TypeError, r"`if`.*use fw\.where"),
        (lambda x: x.sum().item(), TypeError, "known only when the kernel runs"),
        (lambda x: x.sum(fw.size(x, 0)), TypeError, r"static=\.\.\."),
        (lambda x: x + X, TypeError, "add: .* must be one of its arguments"),
        (lambda x: X * x, TypeError, "mul: .* must be one of its arguments"),
        (lambda x: x + x.T, fw.Error, r"add: cannot broadcast f32\[2,3\] with f32\[3,2\]"),
        (lambda x: x @ x.T, TypeError, "matmul: .* outside the function"),
        (torch.sort, TypeError, "sort: is not among the operations"),
        (lambda x: x.median(), AttributeError, "median: is not among the operations"),
        (lambda x: x[x > 0], TypeError, r"index: .* use fw\.where"),
        (lambda x: x[2], IndexError, "index 2 is out of range"),
        (lambda x: x[0, 0, 0], IndexError, "too many indices"),
        (write, TypeError, "cannot be written to"),
        (lambda x: x.sum(2**40), fw.Error, "sum: "),
        (lambda x: x + 2**64, fw.Error, "does not fit in i64"),
        (lambda x: x.to(torch.uint16), TypeError, "cast: the type uint16 is not supported"),
        (lambda x: fw.gelu(x, "erf"), ValueError, "gelu: approximate must be"),
        (lambda x: fw.layer_norm(x, (2,)), ValueError, "layer_norm: .* does not end in"),
        (lambda x: fw.dropout(x, 1.5), fw.Error, "dropout: p must be between 0 and 1"),
        (lambda x: fw.dropout(x, salt=1), TypeError, "dropout: a salt needs a seed"),
        (lambda x: "text", TypeError, "a result: needs a traced value or a number, got str"),
        (lambda x: 1 / 0, ZeroDivisionError, "division by zero"),
    ],
)
def test_a_mistake_in_the_function_is_explained(function, error, message):
    with pytest.raises(error, match=message):
        fw.jit(function)(X)
    assert double(X).sum() == 12


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: X.to(torch.complex64), "argument 0: the type complex64 .* convert to one of"),
        (lambda: X.to(torch.uint16), "argument 0: the type uint16 .* convert to one of"),
        (lambda: X.to(torch.float8_e5m2fnuz), "argument 0: the type float8_e5m2fnuz is not"),
        (X.to_sparse, r"argument 0: only dense tensors .* to_dense\(\)"),
        (lambda: np.array(["a"]), "argument 0: the type <U1 is not supported"),
        (lambda: np.ones(2, ">f4"), "argument 0: the type >f4 is not supported"),
        (lambda: np.ma.ones(2), "mask"),
        (lambda: np.frombuffer(bytes(9), np.float32, 2, 1), "not aligned .* pass a copy"),
        (lambda: collections.deque([X]), "cannot take a deque; pass PyTorch, NumPy or CuPy"),
        (lambda: {1}, "cannot take a set"),
        (lambda: fw.Spec((2,)), "a Spec has no memory to run on"),
        (lambda: 3.0, "needs at least one array"),
        (lambda: [X, np.ones(2)], "argument 1: is from numpy, but an earlier one is from torch"),
    ],
)
def test_an_unsupported_argument_is_explained(make, message):
    double(X)
    with pytest.raises(TypeError, match=f"^double: .*{message}"):
        double(make())


def test_bfloat16_for_numpy_is_refused_as_a_result_but_not_on_the_way():
    x = np.float32([1.001])
    with pytest.raises(TypeError, match="numpy has no bfloat16; use float32"):
        fw.jit(lambda x: x.to(fw.bfloat16))(x)
    assert fw.jit(lambda x: x.to(fw.bfloat16).float())(x) == 1


def test_an_if_on_a_number_argument_names_the_remedy():
    with pytest.raises(TypeError, match="static="):
        fw.jit(lambda x, k: x if k else -x)(X, 1)


def test_a_static_argument_must_exist_and_be_a_constant():
    with pytest.raises(ValueError, match="no parameter named 'dim'"):
        fw.jit(lambda x: x, static=["dim"])
    with pytest.raises(TypeError, match="must be a constant .* got Tensor"):
        fw.jit(lambda x: x, static="x")(X)


def test_a_value_is_useless_outside_its_trace():
    escaped = []
    fw.jit(lambda x: escaped.append(x) or x)(X)
    with pytest.raises(fw.Error, match="from another trace"):
        escaped[0] + 1
    with pytest.raises(TypeError, match="inside a function decorated with fw.jit"):
        fw.relu(X)


def test_a_list_that_holds_itself_is_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(fw.Error, match="nested more than 32 deep"):
        double(endless)


def test_a_number_is_checked_at_every_call():
    drop = fw.jit(fw.dropout)
    drop(X, 0.5)
    with pytest.raises(fw.Error, match="p must be between 0 and 1"):
        drop(X, 2.0)


def test_tangents_that_would_be_lost_are_refused():
    double(X)
    with forward_ad.dual_level():
        assert double(X).sum() == 12
        with pytest.raises(TypeError, match="forward-mode"):
            double(forward_ad.make_dual(X, X))


def test_an_error_names_the_line_the_operation_and_the_nearest_that_works():
    def f(x):
        return (x + 1).sigmod()

    line = f.__code__.co_firstlineno + 1
    with pytest.raises(AttributeError) as caught:
        fw.jit(f)(X)
    assert str(caught.value).startswith("sigmod: is not among the operations")
    assert "the nearest is sigmoid" in str(caught.value)
    assert str(caught.value).endswith(f"test_errors.py:{line}: return (x + 1).sigmod()")


@pytest.mark.cuda
def test_tensors_on_two_devices_are_refused():
    with pytest.raises(
        fw.Error, match="argument 1: is on the CPU, but an earlier one is on cuda:0"
    ):
        fw.jit(fw.add)(X.cuda(), X)
