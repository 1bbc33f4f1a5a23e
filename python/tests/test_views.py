import pytest
import torch
import torch.nn.functional as F
from comparing import LAYOUTS, check_gradients, check_values, name_of, sample

import fusewright as fw

SHAPE = (2, 3, 4, 5)
VIEWS = {
    "expand": lambda x: x[:, :1].expand(6, -1, 3, -1, -1),
    "reshape": lambda x: x.reshape(6, -1),
    "flatten": lambda x: torch.flatten(x, 2),
    "permute": lambda x: x.permute(3, 0, 2, 1),
    "transpose": lambda x: x.transpose(0, -2),
    "T and mT": lambda x: x[0, 0].T.mT,
    "squeeze": lambda x: x[:1, :, :1].squeeze(),
    "unsqueeze": lambda x: x.unsqueeze(-2),
    "narrow": lambda x: x.narrow(2, -3, 2),
    "select": lambda x: x.select(1, -1),
    "chunk": lambda x: x.chunk(2, dim=-1)[1],
    "split": lambda x: x.split(2, -1)[2],
    "split by lengths": lambda x: torch.split(x, [1, 3], dim=2)[1],
    "unbind": lambda x: x.unbind(1)[2],
    "iteration": lambda x: list(x)[1],
    "slices": lambda x: x[1:, :-1, ::2, 1:99:3],
    "an empty slice": lambda x: x[:, 2:1],
    "Ellipsis and None": lambda x: x[None, ..., -1, None, :],
    "every dimension": lambda x: x[1, 2, 3, 4],
}
COPIES = {
    "contiguous": lambda x: x.contiguous(),
    "flip": lambda x: x.flip(0, -1),
    "a negative step": (lambda x: x[..., 3::-2], lambda x: x.flip(-1)[..., 1::2]),
    "pad": lambda x: F.pad(x, (1, 2, -1, 0), value=3),
    "cat": lambda x: torch.cat([x, x[:, :1]], dim=1),
    "stack": lambda x: torch.stack([x[0], x[1]], dim=-1),
}


@pytest.mark.parametrize("layout", ["row_major", *LAYOUTS])
def test_views_match_pytorch(layout, device):
    x = LAYOUTS.get(layout, lambda x: x)(sample(SHAPE, device=device))
    check_values(VIEWS, x)
    check_values(COPIES, x, strides=False)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.bfloat16], ids=name_of)
def test_views_take_any_type(dtype, device):
    check_values(VIEWS | COPIES, sample(SHAPE, dtype, device), strides=False)


def test_gradients_of_views_match_pytorch(device):
    check_gradients(VIEWS | COPIES, sample(SHAPE, device=device))


def test_a_returned_view_shares_its_inputs_memory(device):
    x = sample((4, 6), device=device)[1:]
    before = fw.stats().launches
    view, same = fw.jit(lambda x: (x[1:, 2], x))(x)
    assert fw.stats().launches == before
    assert view.data_ptr() == x[1:, 2].data_ptr()
    assert same is x


def test_cat_promotes_its_pieces(device):
    table = {"cat": lambda a, b: torch.cat([a, b])}
    check_values(table, sample((3,), torch.int32, device), sample((2,), torch.float16, device))
