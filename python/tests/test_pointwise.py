import itertools
import operator

import pytest
import torch
import torch.nn.functional as F
from comparing import (
    DTYPES,
    FLOATS,
    INTEGERS,
    LAYOUTS,
    check_gradients,
    check_values,
    expect_alike,
    name_of,
    sample,
    special,
)

import fusewright as fw


def named(names, module=torch):
    return {name: (getattr(fw, name), getattr(module, name)) for name in names.split()}


def smelu(x, beta=2.0):
    corner = (x.clamp(-beta, beta) + beta) ** 2 / (4 * beta)
    return torch.where(x >= beta, x, corner)


UNARY = {
    **named("neg abs sign square reciprocal floor ceil round trunc sqrt rsqrt exp exp2 expm1"),
    **named("log log2 log1p sin cos tanh erf isnan isinf isfinite logical_not sigmoid relu"),
    **named("log10 erfc tan asin acos atan sinh cosh asinh acosh atanh"),
    "nan_to_num": lambda x: x.nan_to_num(2.0, 3.0, -4.0),
    **{f"** {n}": lambda x, n=n: x**n for n in (0, 1, 2, 3, 0.5, -0.5, 1.5)},
    "2 ** x": lambda x: 2.0**x,
    "clamp": lambda x: x.clamp(1, 3),
    "clamp from below": lambda x: torch.clamp(x, min=0.5),
    "1.5 - x": lambda x: 1.5 - x,
    "x / 3": lambda x: x / 3,
    "x * 0": lambda x: x * 0,
    "full_like": lambda x: torch.full_like(x, 1),
    "zeros_like": lambda x: torch.zeros_like(x, dtype=torch.int32),
    "ones_like": torch.ones_like,
}
ACTIVATIONS = {
    **named("logsigmoid silu mish hardsigmoid hardswish leaky_relu elu softplus", F),
    # In float32 on the CPU alone, PyTorch gives NaN at infinity.
    "gelu": (F.gelu, lambda x: F.gelu(x.double()).to(x.dtype)),
    "leaky_relu with a slope": lambda x: F.leaky_relu(x, 0.25),
    "elu with an alpha": lambda x: F.elu(x, alpha=0.5),
    "gelu by tanh": lambda x: F.gelu(x, approximate="tanh"),
    "softplus with options": lambda x: F.softplus(x, beta=2, threshold=5),
    "squared_relu": (fw.squared_relu, lambda x: x.relu() ** 2),
    "smelu": (fw.smelu, smelu),
}
# Entries for the gradients in which PyTorch is at odds with itself.
CONSISTENT = {
    "** -0.5": (lambda x: x**-0.5, torch.rsqrt),  # It differs from rsqrt's at -0.0.
    "** 1.5": lambda x: x.clamp(min=-1e4) ** 1.5,  # NaN at -inf, where the power is inf.
    "mish": lambda x: F.mish(x.clamp(max=1e4)),  # NaN at inf, where the slope is 1.
    "hardsigmoid": (fw.hardsigmoid, lambda x: F.relu6(x + 3) / 6),  # A float32 sixth in any type.
}
ARITHMETIC = {
    **named("add sub mul div minimum maximum eq ne lt le gt ge"),
    **named("logical_and logical_or logical_xor"),
    "add with an alpha": lambda a, b: torch.add(a, b, alpha=2),
    "where": lambda a, b: torch.where(a > 0, a, b),
    "masked_fill": lambda a, b: a.masked_fill(b > 0, 1),
    "clamp by tensors": lambda a, b: torch.clamp(a, b, None),
}
ON_FLOATS = {
    **named("atan2 fmod logaddexp"),
    "copysign": lambda a, b: torch.copysign(a, b.nan_to_num(1.0, 1.0, -1.0)),
    "lerp": lambda a, b: torch.lerp(a.clamp(-9, 9), b.clamp(-9, 9), 0.75),
}
DIVISION = {
    "fmod": torch.fmod,
    "//": operator.floordiv,
    "%": operator.mod,
    "div, rounding down": lambda a, b: torch.div(a, b, rounding_mode="floor"),
}
BITWISE = {
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "~": lambda a, b: ~a,
    "<<": operator.lshift,
    ">>": operator.rshift,
}


def every_pair(dtype, device):
    values = special(dtype, device)
    return torch.cartesian_prod(values, values).T.contiguous()


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
def test_unary_operations_match_pytorch(dtype, device):
    check_values(UNARY, special(dtype, device))


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_activations_match_pytorch(dtype, device):
    check_values(ACTIVATIONS, special(dtype, device))


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
def test_binary_operations_match_pytorch(dtype, device):
    table = ARITHMETIC | (ON_FLOATS | {"**": operator.pow} if dtype.is_floating_point else BITWISE)
    check_values(table, *every_pair(dtype, device))


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS, ids=name_of)
def test_division_that_rounds_down_matches_pytorch(dtype, device):
    a, b = every_pair(dtype, device)
    if not dtype.is_floating_point:
        a, b = a[b != 0], b[b != 0]
    check_values(DIVISION, a, b)


@pytest.mark.parametrize("dtype", INTEGERS, ids=name_of)
def test_integer_powers_match_pytorch(dtype, device):
    check_values({"**": operator.pow}, sample((40,), dtype, device), sample((40,), dtype, device))


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
@pytest.mark.parametrize("table", [UNARY, ACTIVATIONS], ids=["unary", "activations"])
def test_unary_gradients_match_pytorch(table, dtype, device):
    x = special(dtype, device)
    check_gradients({name: CONSISTENT.get(name, entry) for name, entry in table.items()}, x)


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_binary_gradients_match_pytorch(dtype, device):
    a, b = every_pair(dtype, device)
    check_gradients(ARITHMETIC | {"%": operator.mod, "**": operator.pow}, a, b)


def test_gradients_of_binary_functions_on_floats_match_pytorch(device):
    values = torch.tensor([0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 100.0], device=device)
    a, b = torch.cartesian_prod(values, values).T.contiguous()
    check_gradients(ON_FLOATS, a, b)


def test_gradients_are_summed_over_broadcast_dimensions(device):
    table = {name: ARITHMETIC[name] for name in ("mul", "maximum")}
    check_gradients(table, sample((3, 1, 5), device=device), sample((4, 1), device=device))


def test_types_promote_as_in_pytorch():
    operands = [torch.ones(shape, dtype=dtype) for shape in [(2,), ()] for dtype in DTYPES]
    operands += [True, 2, 2.5]
    pairs = [
        (i, j)
        for i, j in itertools.product(range(len(operands)), repeat=2)
        if torch.is_tensor(operands[i]) or torch.is_tensor(operands[j])
    ]
    table = {"*": operator.mul, "/": operator.truediv, "==": operator.eq}
    traced = {}

    def type_of(i):
        return getattr(operands[i], "dtype", None)

    def record(xs):
        for name, (i, j) in itertools.product(table, pairs):
            traced[name, i, j] = table[name](xs[i], xs[j]).dtype
        return xs[0]

    fw.jit(record)(operands)
    for (name, i, j), dtype in traced.items():
        expected = table[name](operands[i], operands[j]).dtype
        widens = expected == torch.int16 and torch.int16 not in map(type_of, (i, j))
        assert dtype == (torch.int32 if widens else expected), (name, i, j)


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
def test_casts_match_pytorch(dtype, device):
    x = special(dtype, device)
    table = {name_of(to): lambda x, to=to: x.to(to) for to in [torch.bool, *FLOATS]}
    check_values(table | {"methods": lambda x: x.double().float().half().bfloat16().bool()}, x)
    table = {name_of(to): lambda x, to=to: x.to(to) for to in INTEGERS}
    check_values(table, x[(x >= 0) & (x <= 100)] if dtype.is_floating_point else x)


def test_the_documented_exceptions_hold(device):
    x = torch.tensor([torch.nan, 1e30, -1e30], device=device)
    n = torch.tensor([7, -7, 0], device=device)
    results = fw.jit(lambda x, n: (x.int(), n // 0, n % 0))(x, n)
    assert [y.tolist() for y in results] == [[0, 2**31 - 1, -(2**31)], [0, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_results_have_the_strides_of_pytorchs(layout, device):
    table = {
        "unary": lambda a, b, c: a.exp(),
        "first operand": lambda a, b, c: a + b,
        "second operand": lambda a, b, c: b * a,
        "broadcast": lambda a, b, c: c - a,
        "comparison": lambda a, b, c: a < 0,
        "where": lambda a, b, c: torch.where(a > 0, b, c),
        "cast": lambda a, b, c: a.double(),
    }
    a, b = (sample((2, 3, 4, 5), device=device) for _ in range(2))
    check_values(table, LAYOUTS[layout](a), b, sample((3, 1, 1), device=device))


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_tensors_without_dimensions_or_elements_work(shape, device):
    check_values(ARITHMETIC, sample(shape, device=device), sample(shape, device=device))


def test_numbers_at_the_call_act_like_constants(device):
    table = {"*": operator.mul, "reflected /": lambda x, k: k / x, "**": operator.pow}
    check_values(table, sample((9,), torch.bfloat16, device), 3)
    check_values(table, sample((9,), torch.int32, device), 0.5)


def test_factories_match_pytorch(device):
    def make(m, x):
        return {
            "arange": m.arange(5),
            "arange in steps": m.arange(1, 2, 0.25),
            "arange of a type": m.arange(7, 0, -2, dtype=torch.int32),
            "arange of an extent": m.arange(fw.size(x, 0) if m is fw else len(x)),
            "full": m.full((2, 3), 7),
            "zeros": m.zeros(2, 3),
            "ones": m.ones((4,), dtype=torch.bfloat16),
        }

    x = sample((6,), device=device)
    expected = make(torch, x)
    expect_alike(fw.jit(lambda x: make(fw, x))(x), expected)


def test_eager_mode_matches_pytorch(device):
    table = {name: ACTIVATIONS[name] for name in ("gelu", "squared_relu")}
    check_values(table, sample((5, 7), device=device).T, define=fw.eager)


@pytest.mark.parametrize("side", ["min", "max"])
def test_a_bound_of_nan_gives_nan(side, device):
    # So do PyTorch's clamp_min, clamp_max and tensor bounds. Its clamp by one number ignores NaN.
    x = sample((5,), device=device)
    clamp = fw.jit(lambda x, bound: x.clamp(**{side: bound}))
    for bound in (torch.nan, x.new_tensor(torch.nan)):
        assert clamp(x, bound).isnan().all()
