import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from mmhyperface import vmf


def draw(count, dim, middle, spread, dtype, around=0.0):
    mu = normalize(torch.randn(count, dim, dtype=torch.float64) + around, dim=-1)
    return mu.to(dtype), (middle * (spread * torch.randn(count)).exp()).clamp(max=1e7).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("dim", "middle", "spread", "around"),
    [
        (512, 600, 0.35, 0),
        (128, 100, 4.0, 0),
        (3, 5, 2.0, 0),
        (2, 1, 6.0, 0),
        (16, 50, 0.0, 0),
        (64, 1e6, 0.01, 1000),  # Cosines that float32 cannot tell apart.
    ],
)
def test_topk_equals_brute_force(dim, middle, spread, around, dtype):
    mu_q, kappa_q = draw(40, dim, middle, spread, dtype, around)
    mu_g, kappa_g = draw(3001, dim, middle, spread, dtype, around)
    kappa_q[0], kappa_g[:3] = 0, 0
    wide = [normalize(x.double(), dim=-1) for x in (mu_q, mu_g)]
    dense = vmf.mutual_likelihood(wide[0][:, None], kappa_q[:, None], wide[1], kappa_g)
    for k in (1, 10, 200):
        scores, indices = vmf.topk(mu_q, kappa_q, mu_g, kappa_g, k)
        assert scores.dtype == dtype and all(len(set(row)) == k for row in indices.tolist())
        assert torch.allclose(dense.gather(1, indices), dense.topk(k).values, rtol=0, atol=1e-7)
        assert torch.allclose(scores.double(), dense.topk(k).values)


def test_the_best_kappa_may_lie_inside_a_block():
    """With one cosine for all, the score peaks between a block's ends: the bound's last term."""
    kappa = torch.logspace(0, 5, 64, dtype=torch.float64)
    mu_g = torch.tensor([0.99, 0.0199**0.5, 0], dtype=torch.float64).expand(128, 3)
    mu_q, kappa_g = torch.eye(3, dtype=torch.float64)[0], torch.cat([torch.full((64,), 9.0), kappa])
    dense = vmf.mutual_likelihood(mu_q, 1e4, mu_g, kappa_g)
    assert dense[[64, -1]].max() < dense[0] < dense.max()
    assert vmf.topk(mu_q, 1e4, mu_g, kappa_g, 1)[1] == dense.argmax()


def test_topk_takes_memory_maps_batches_and_small_galleries(tmp_path):
    (mu_q, kappa_q), (mu_g, kappa_g) = (draw(n, 8, 30, 1, torch.float32) for n in (6, 70))
    np.save(tmp_path / "mu.npy", mu_g.numpy())
    mapped = np.load(tmp_path / "mu.npy", mmap_mode="r")
    wanted = vmf.topk(mu_q, kappa_q, mu_g, kappa_g, 99)
    found = vmf.topk(mu_q.view(2, 3, 8), kappa_q.view(2, 3), mapped, kappa_g.numpy(), 99)
    assert found[1].shape == (2, 3, 70) and torch.equal(found[1].flatten(0, 1), wanted[1])
    assert vmf.topk(mu_q, kappa_q, mu_g[:0], kappa_g[:0], 3)[0].shape == (6, 0)
    kappa_g[66] = torch.nan
    with pytest.raises(ValueError, match="gallery entry 66"):
        vmf.topk(mu_q, kappa_q, mu_g, kappa_g, 1)


def test_topk_has_gradients():
    inputs = [x.requires_grad_() for n in (2, 9) for x in draw(n, 4, 10, 1, torch.float64)]
    assert torch.autograd.gradcheck(
        lambda a, b, c, d: vmf.topk(normalize(a), b, normalize(c), d, 2)[0], inputs, fast_mode=True
    )


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="needs torch 2.9")
def test_topk_stays_exact_once_tf32_is_allowed_by_backend():
    faces = (*draw(9, 16, 50, 0.5, torch.float32), *draw(300, 16, 50, 0.5, torch.float32))
    wanted = vmf.topk(*faces, 5)
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        torch.testing.assert_close(vmf.topk(*faces, 5), wanted)
    finally:
        torch.backends.cuda.matmul.fp32_precision = "none"
