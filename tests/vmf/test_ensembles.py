import math

import numpy as np
import pytest
import torch
from scipy import integrate, special, stats
from torch.nn.functional import normalize

from mmhyperface import vmf


def members(count, dim, spread, seed=0):
    generator = torch.Generator().manual_seed(seed)
    noise = normalize(torch.randn(count + 1, dim, generator=generator, dtype=torch.float64), dim=-1)
    return normalize(noise[0] + spread * noise[1:], dim=-1)


@pytest.mark.parametrize(
    ("dim", "spread", "kappa"),
    [
        (512, 0.2, [200.0, 200, 200, 200, 200]),
        (128, 0.3, [60.0, 90, 140]),
        (3, 1.0, [0.5, 4, 9, 2, 30]),
        (2, 0.5, [3.0, 8]),
        (16, 0.004, [1e5, 2e5]),
    ],
)
def test_decompose_matches_full_dimensional_sampling(dim, spread, kappa):
    mu, rng = members(len(kappa), dim, spread), np.random.default_rng(0)
    parts = [stats.vonmises_fisher(m, k) for m, k in zip(mu.numpy(), kappa, strict=True)]
    gains, divergences = [], []
    for own, part in enumerate(parts):
        z = part.rvs(1500 if dim > 100 else 20_000, random_state=rng)
        log_p = np.stack([other.logpdf(z) for other in parts])
        gains.append(log_p[own] - special.logsumexp(log_p, axis=0) + math.log(len(parts)))
        divergences.append(np.delete(log_p[own] - log_p, own, axis=0).mean(axis=0))
    found = vmf.decompose(mu, torch.tensor(kappa, dtype=torch.float64))
    for value, draws in ((found.epistemic, gains), (found.pairwise_kl, divergences)):
        error = np.std(draws) / math.sqrt(np.size(draws))
        assert float(value) == pytest.approx(np.mean(draws), abs=4 * error + 2e-3)
    assert float(found.aleatoric) == pytest.approx(np.mean([p.entropy() for p in parts]), rel=1e-9)
    assert found.total == found.aleatoric + found.epistemic


def test_epistemic_uncertainty_and_its_gradient_match_quadrature_on_a_circle():
    def exact(angle, kappa):
        def term(x):
            p = np.array([stats.vonmises.pdf(x, 2.0), stats.vonmises.pdf(x - angle, kappa)])
            return np.mean(p * np.log(p / p.mean()))

        return integrate.quad(term, -math.pi, math.pi)[0]

    at = torch.tensor([1.0, 5.0], dtype=torch.float64, requires_grad=True)
    angles, kappa = torch.stack([0 * at[0], at[0]]), torch.stack([0 * at[1] + 2, at[1]])
    value = vmf.decompose(torch.stack([angles.cos(), angles.sin()], dim=-1), kappa).epistemic
    slopes = [(exact(1.01, 5) - exact(0.99, 5)) / 0.02, (exact(1, 5.01) - exact(1, 4.99)) / 0.02]
    assert value.item() == pytest.approx(exact(1, 5), abs=2e-3)
    assert torch.autograd.grad(value, at)[0].tolist() == pytest.approx(slopes, rel=0.08)


def test_decompose_at_its_limits_and_in_batches():
    mu, kappa = members(4, 32, 0.5), torch.tensor([0.0, 20, 50, 1e6], dtype=torch.float64)
    agreeing = vmf.decompose(mu[:1].expand(4, -1), 80.0, 1000)
    assert abs(agreeing.epistemic) < 1e-9 and abs(agreeing.pairwise_kl) < 1e-9
    assert vmf.decompose(mu, 1e6, 1000).epistemic == pytest.approx(math.log(4))
    assert vmf.decompose(mu[:1], kappa[1:2], 1000)[2:] == (0, 0)
    state = torch.get_rng_state()
    batch = vmf.decompose(mu.float(), torch.stack([kappa, kappa.flip(0)]).float()[:, None], 1000)
    assert batch.total.shape == (2, 1) and batch.total.dtype == torch.float32
    assert batch.epistemic[0, 0] == pytest.approx(vmf.decompose(mu, kappa, 1000)[2].item(), 1e-5)
    assert torch.equal(state, torch.get_rng_state())
    paper = vmf.decompose(mu, kappa, 10, entropy="paper").aleatoric
    assert paper == pytest.approx((-kappa - vmf.log_normalizer(kappa, 32)).mean().item())
    with pytest.raises(ValueError, match="1 sample"):
        vmf.decompose(mu, kappa, 0)
