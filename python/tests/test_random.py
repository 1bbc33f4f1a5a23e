import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import fusewright as fw

COUNT = 4096
drop = fw.jit(lambda x: fw.dropout(x, 0.25))


def test_dropout_keeps_the_right_share_and_scales_it(device):
    y = drop(torch.ones(COUNT, device=device))
    assert y.unique().tolist() == pytest.approx([0, 4 / 3])
    assert (y == 0).float().mean().item() == pytest.approx(0.25, abs=0.03)


def test_seedless_draws_follow_manual_seed(device):
    x = torch.ones(COUNT, device=device)
    torch.manual_seed(5)
    first, second = drop(x), drop(x)
    torch.manual_seed(5)
    assert torch.equal(drop(x), first) and torch.equal(drop(x), second)
    assert not torch.equal(first, second)


def test_draws_in_one_function_are_independent(device):
    a, b = fw.jit(lambda x: (F.dropout(x), F.dropout(x)))(torch.ones(COUNT, device=device))
    assert (a == b).float().mean().item() == pytest.approx(0.5, abs=0.04)


def test_a_seed_gives_one_mask_as_a_number_or_a_tensor_on_any_device(device):
    f = fw.jit(lambda x, seed: fw.dropout(x, 0.5, seed, salt=3))
    x = torch.ones(COUNT, device=device)
    assert torch.equal(f(x, torch.tensor(9, device=device)).cpu(), f(x.cpu(), 9))
    assert not torch.equal(f(x, 9), f(x, 10))


def test_no_seed_is_drawn_outside_training():
    x, state = torch.ones(8), torch.get_rng_state()
    assert fw.jit(fw.dropout)(x, 0.5, training=False) is x
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("define", [fw.jit, fw.eager])
def test_the_backward_draws_the_same_mask(define, device):
    x = torch.ones(COUNT, device=device, requires_grad=True)
    y = define(fw.dropout)(x, 0.5)
    y.sum().backward()
    assert torch.equal(x.grad, y)


def test_only_the_seed_is_saved(device):
    y = drop(torch.ones(COUNT, device=device, requires_grad=True))
    assert [(x.shape, x.dtype) for x in y.grad_fn.saved_tensors] == [((), torch.int64)]


def test_a_draw_that_the_gradient_does_not_need_saves_nothing(device):
    x = torch.ones(8, device=device, requires_grad=True)
    y = fw.jit(lambda x: x + fw.normal_like(x))(x)
    assert y.grad_fn.saved_tensors == ()
    y.sum().backward()
    assert torch.equal(x.grad, torch.ones_like(x))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_draws_the_same_masks_again(reentrant, device):
    x = torch.ones(COUNT, device=device, requires_grad=True)
    y = checkpoint(lambda x: drop(drop(x)), x, use_reentrant=reentrant)
    drop(x)
    y.sum().backward()
    assert torch.equal(x.grad, y)


def test_uniform_and_normal_draws_have_their_moments(device):
    f = fw.jit(lambda x: (torch.rand_like(x), torch.randn_like(x)))
    uniform, normal = f(torch.empty(COUNT, device=device))
    moments = [m.item() for draws in (uniform, normal) for m in torch.std_mean(draws)]
    assert moments == pytest.approx([12**-0.5, 0.5, 1, 0], abs=0.06)
