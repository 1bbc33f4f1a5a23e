"""Runs tables of operations through Fusewright and PyTorch, a whole table in one jitted function.

An entry is a function of tensors that PyTorch can run and Fusewright can trace, or a pair of them:
(ours, PyTorch's). PyTorch always runs on the CPU, so that every device is held to the same results.
"""

import math

import torch

import fusewright as fw

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
DTYPES = [torch.bool, *INTEGERS, *FLOATS]

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, -3.0, 100.0, -100.0, math.inf, -math.inf, math.nan]

# (relative, absolute). Each side may be off by the promised 1e-5 or 1e-6, or by one rounding.
TOLERANCES = {
    torch.float16: (2**-10, 2e-6),
    torch.bfloat16: (2**-7, 2e-6),
    torch.float32: (2e-5, 2e-6),
    torch.float64: (1e-11, 1e-13),
}


def name_of(parameter):
    return str(parameter).removeprefix("torch.")


def sample(shape, dtype=torch.float32, device="cpu"):
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=torch.float64).to(device, dtype)
    low, high = {torch.bool: (0, 2), torch.uint8: (0, 10)}.get(dtype, (-9, 10))
    return torch.randint(low, high, shape).to(device, dtype)


def special(dtype, device):
    """The values at which implementations differ, and some ordinary ones."""
    if dtype == torch.bool:
        return torch.tensor([False, True], device=device)
    if dtype.is_floating_point:
        values = SPECIAL
    else:
        values = [0, 1, 2, 3, 7, torch.iinfo(dtype).max] + [-1, -7] * dtype.is_signed
    return torch.cat([torch.tensor(values, dtype=dtype), sample((6,), dtype)]).to(device)


LAYOUTS = {
    "channels_last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "transposed": lambda x: x.mT.contiguous().mT,
    "sliced": lambda x: torch.cat([x, x, x], -1)[..., 1 : 2 * x.shape[-1] + 1 : 2],
    "expanded": lambda x: x[:, :1].expand(x.shape),
}


def _sides(entry):
    return entry if isinstance(entry, tuple) else (entry, entry)


def _strides(x):
    return [stride for stride, extent in zip(x.stride(), x.shape, strict=True) if extent > 1]


def _difference(actual, expected, strides):
    rtol, atol = TOLERANCES.get(expected.dtype, (0, 0))
    try:
        torch.testing.assert_close(actual.cpu(), expected, rtol=rtol, atol=atol, equal_nan=True)
    except AssertionError as error:
        return " ".join(str(error).split())
    if strides and actual.numel() and _strides(actual) != _strides(expected):
        return f"strides {actual.stride()}, not {expected.stride()}"
    return None


def expect_alike(actual, expected, strides=True):
    """Compares two dicts of tensors by value, type, shape and strides."""
    assert actual.keys() == expected.keys()
    assert expected
    differences = {name: _difference(actual[name], expected[name], strides) for name in expected}
    lines = [f"{name}: {difference}" for name, difference in differences.items() if difference]
    assert not lines, "\n".join(lines)


def _on_cpu(x):
    if not torch.is_tensor(x) or x.is_cpu:
        return x
    memory = x.as_strided((x.untyped_storage().nbytes() // x.itemsize,), (1,), 0)
    return memory.cpu().as_strided(x.shape, x.stride(), x.storage_offset())


def _widened(x):
    return x.double() if torch.is_tensor(x) and x.is_floating_point() else x


def check_values(table, *inputs, strides=True, define=fw.jit):
    """Checks each entry that PyTorch has for these types; many have none for booleans.

    PyTorch rounds 16-bit floats between the steps of some operations, and we do not. So it gives
    those results their type and layout, and their values are its own in float64, rounded once.
    """
    expected, on_cpu = {}, [_on_cpu(x) for x in inputs]
    for name, entry in table.items():
        try:
            expected[name] = result = _sides(entry)[1](*on_cpu)
        except (RuntimeError, NotImplementedError):
            if all(x.is_floating_point() for x in inputs if torch.is_tensor(x)):
                raise
            continue
        if result.dtype in FLOATS[:2]:
            exact = _sides(entry)[1](*map(_widened, on_cpu)).to(result.dtype)
            expected[name] = result if torch.equal(result, exact) else result.clone().copy_(exact)
    function = define(lambda *xs: {name: _sides(table[name])[0](*xs) for name in expected})
    actual = function(*inputs)
    assert all(y.device == inputs[0].device for y in actual.values())
    expect_alike(actual, expected, strides)


def check_gradients(table, *inputs):
    """Checks each entry's gradient by each input, against PyTorch's in float64 rounded once."""
    wide = [x.detach().cpu().double().requires_grad_() for x in inputs]
    by_shape, names, expected = {}, [], {}
    for name, entry in table.items():
        y = _sides(entry)[1](*wide)
        if not y.requires_grad:
            continue
        names.append(name)
        dy = by_shape.setdefault(y.shape, sample(y.shape, inputs[0].dtype, inputs[0].device))
        gradients = torch.autograd.grad(y, wide, dy.cpu().double(), materialize_grads=True)
        for i, (gradient, x) in enumerate(zip(gradients, inputs, strict=True)):
            expected[f"{name}, by input {i}"] = gradient.to(x.dtype)

    @fw.jit
    def gradients(xs, dys):
        found = {}
        for name in names:
            y = _sides(table[name])[0](*xs)
            dy = next(dy for dy in dys if dy.shape == y.shape)
            for i, gradient in enumerate(fw.grad(y, xs, dy)):
                found[f"{name}, by input {i}"] = gradient
        return found

    expect_alike(gradients(list(inputs), list(by_shape.values())), expected, strides=False)
