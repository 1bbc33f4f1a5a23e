import pytest
import torch
from comparing import expect_alike, name_of, sample

import fusewright as fw

BYTE_FLOATS = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu]


@pytest.mark.parametrize("source", [torch.float16, torch.bfloat16], ids=name_of)
def test_casts_to_and_from_byte_floats_give_pytorchs_bits(source, device):
    x = torch.arange(-(2**15), 2**15).short().view(source)
    x = x[~x.isnan()]
    narrowed = fw.jit(lambda x: [x.to(dtype) for dtype in BYTE_FLOATS])(x.to(device))
    widened = fw.jit(lambda qs: [q.float() for q in qs])(narrowed)
    for dtype, q, y in zip(BYTE_FLOATS, narrowed, widened, strict=True):
        assert q.dtype == dtype
        assert torch.equal(q.cpu().view(torch.uint8), x.to(dtype).view(torch.uint8))
        torch.testing.assert_close(y.cpu(), x.to(dtype).float(), rtol=0, atol=0, equal_nan=True)


def test_group_quantisation_matches_the_plain_formula(device):
    x = sample((3, 256), torch.bfloat16)
    groups = x.float().view(3, 2, 128)
    scale = groups.abs().amax(-1, keepdim=True) / 448
    q = (groups / scale).to(torch.float8_e4m3fn)
    expected = {
        "q": q.view(3, 256).view(torch.uint8),
        "scale": scale.squeeze(-1),
        "back": (q.float() * scale).view(3, 256).bfloat16(),
    }

    def there_and_back(x):
        q, scale = fw.quantize(x, "fp8_e4m3", block=(1, 128))
        back = fw.dequantize(q, scale, "fp8_e4m3", dtype=x.dtype)
        return {"q": fw.bitcast(q, fw.u8), "scale": scale, "back": back}

    expect_alike(fw.jit(there_and_back)(x.to(device)), expected)


def test_fp4_ties_go_to_even_and_a_cast_can_saturate(device):
    x = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, -2.5, 7, -1e9], device=device)
    fp4, fp8 = fw.jit(
        lambda x: (fw.unpack_fp4(fw.pack_fp4(x)), fw.cast(x, fw.f8_e4m3, saturate=True).float())
    )(x)
    assert fp4.tolist() == [0, 1, 1, 2, 2, 4, 4, -2, 6, -6]
    assert fp8[-1] == -448
