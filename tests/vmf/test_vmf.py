import math

import mpmath as mp
import numpy as np
import pytest
import torch
from scipy import stats
from torch.autograd import gradcheck, gradgradcheck
from torch.nn.functional import normalize

from mmhyperface import vmf

mp.mp.dps = 40
KAPPAS = [0.0, 1e-8, 1e-2, 1.0, 7.0, 24.0, 60.0, 600.0, 3700.0, 2e4, 1e6]
# Both sides of the switch to the recurrence, and of each change in the series' length.
DIMS = [2, 3, 4, 9, 32, 49, 50, 51, 65, 66, 105, 106, 128, 201, 203, 504, 505, 512, 2002, 4096]


def log_bessel(order, kappa):
    if kappa > 5000 and order > 50:
        # mpmath's series is slow here; integrate around the peak of DLMF 10.32.2 instead.
        half = order - mp.mpf(1) / 2
        peak = (mp.sqrt(half**2 + kappa**2) - half) / kappa
        width = (1 - peak**2) / mp.sqrt(2 * half * (1 + peak**2))

        def exponent(t):
            return half * mp.log(1 - t**2) + kappa * t

        knots = sorted({min(max(peak + step * width, -1), 1) for step in (-40, -5, 0, 5, 40)})
        area = mp.quad(lambda t: mp.exp(exponent(t) - exponent(peak)), knots)
        factor = order * mp.log(kappa / 2) - mp.log(mp.pi) / 2 - mp.loggamma(half + 1)
        return mp.re(factor + exponent(peak) + mp.log(area))
    return mp.log(mp.besseli(order, kappa, maxterms=10**6))


def exact(kappa, dim):
    """log C and A, by mpmath."""
    kappa, half = mp.mpf(kappa), mp.mpf(dim) / 2
    if kappa == 0:
        return mp.loggamma(half) - mp.log(2) - half * mp.log(mp.pi), mp.mpf(0)
    log_i = log_bessel(half - 1, kappa)
    log_c = (half - 1) * mp.log(kappa) - half * mp.log(2 * mp.pi) - log_i
    return log_c, mp.exp(log_bessel(half, kappa) - log_i)


def assert_exact(value, reference):
    assert abs(value.item() - reference) <= 1e-9 * max(1, abs(reference))


def double(values, grad=False):
    return torch.tensor(values, dtype=torch.float64, requires_grad=grad)


def unit(*shape, dtype=torch.float64):
    return normalize(torch.randn(*shape, dtype=torch.float64), dim=-1).to(dtype)


def check_scalars(kappa, dim):
    log_c, length = exact(kappa, dim)
    k = double(kappa, grad=True)
    assert_exact(vmf.log_normalizer(k, dim), log_c)
    assert_exact(vmf.mean_resultant_length(k, dim), length)
    assert_exact(vmf.entropy(k, dim), -kappa * length - log_c)
    assert_exact(torch.autograd.grad(vmf.log_normalizer(k, dim), k)[0], -length)
    slope = 1 - length**2 - (dim - 1) * length / kappa if kappa else mp.mpf(1) / dim
    assert_exact(torch.autograd.grad(vmf.mean_resultant_length(k, dim), k)[0], slope)
    assert_exact(torch.autograd.grad(vmf.entropy(k, dim), k)[0], -kappa * slope)


@pytest.mark.parametrize("dim", DIMS)
def test_values_and_gradients_match_mpmath(dim):
    for kappa in KAPPAS:
        check_scalars(kappa, dim)


@pytest.mark.slow
def test_random_dimensions_and_concentrations_match_mpmath():
    rng = np.random.default_rng(0)
    for _ in range(100):
        check_scalars(10 ** rng.uniform(-3, 6), int(2 ** rng.uniform(1, 12)))


@pytest.mark.parametrize("dim", [2, 3, 128, 512])
@pytest.mark.parametrize("angle", [0.0, 1e-3, 1.0, math.pi])
def test_pairwise_formulas_match_mpmath(dim, angle):
    a, b = torch.zeros(2, dim, dtype=torch.float64)
    a[0], b[0], b[1] = 1, math.cos(angle), math.sin(angle)
    x, y = mp.mpf(b[0].item()), mp.mpf(b[1].item())
    for p, q in [(0, 0), (0, 50), (600, 600), (71, 3000), (1e6, 999_999), (1e6, 0)]:
        (log_p, length), (log_q, _) = exact(p, dim), exact(q, dim)
        kp, kq, shift = double(p), double(q), dim * mp.log(64)
        assert_exact(vmf.kl_divergence(a, kp, b, kq), log_p - log_q + length * (p - q * x))
        assert_exact(vmf.kl_dirac(a, kp, b, radius=64), -p * x - log_p + shift)
        fused = exact(mp.hypot(p + q * x, q * y), dim)[0]
        assert_exact(vmf.mutual_likelihood(a, kp, b, kq, 64), log_p + log_q - fused - shift)


@pytest.mark.parametrize("dim", [3, 64])
def test_gradients_pass_gradcheck(dim):
    a, b = (unit(2, dim).requires_grad_() for _ in range(2))
    p, q = double([0.5, 300.0], grad=True), double([40.0, 2.0], grad=True)
    for check in (gradcheck, gradgradcheck):
        assert check(vmf.kl_divergence, (a, p, b, q), fast_mode=True)
        assert check(vmf.mutual_likelihood, (a, p, b, q), fast_mode=True)
        assert check(vmf.kl_dirac, (a, p, b), fast_mode=True)
        assert check(vmf.fuse, (a, p), fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kappa", [0.0, 600.0, 1e6])
def test_opposite_faces_have_finite_gradients(dtype, kappa):
    mu = unit(512, dtype=dtype).requires_grad_()
    k = torch.tensor(kappa, dtype=dtype, requires_grad=True)
    fused, length = vmf.fuse(torch.stack([mu, -mu]), k)
    assert length == 0 and fused.norm().item() == pytest.approx(1)
    total = vmf.mutual_likelihood(mu, k, -mu, k) + vmf.kl_divergence(mu, k, -mu, k)
    (total + fused.sum() + length).backward()
    assert mu.grad.isfinite().all() and k.grad.isfinite()


def test_float32_does_not_cancel_at_high_concentration():
    mu, kappa = unit(20, 512, dtype=torch.float32), torch.full((20,), 1e6)
    assert vmf.kl_divergence(mu, kappa, mu, kappa).abs().max() < 1e-6
    wanted = 2 * exact(1e6, 512)[0] - exact(2e6, 512)[0]
    # One float32 rounding of the result.
    assert vmf.mutual_likelihood(mu, kappa, mu, kappa).tolist() == pytest.approx(
        [wanted] * 20, 2e-7
    )


def every_result(mu, kappa):
    dim = mu.shape[-1]
    distribution = vmf.VonMisesFisher(mu, kappa, validate_args=False)
    return [
        vmf.log_normalizer(kappa, dim),
        vmf.mean_resultant_length(kappa, dim),
        vmf.entropy(kappa, dim),
        vmf.kl_divergence(mu, kappa, -mu, kappa),
        vmf.kl_dirac(mu, kappa, mu),
        vmf.mutual_likelihood(mu, kappa, mu, 3.0),
        *vmf.fuse(mu, kappa),
        distribution.log_prob(mu),
        distribution.sample((2,)),
    ]


@pytest.mark.parametrize("dim", [3, 512])
def test_nothing_reads_a_value_on_the_host(dim, monkeypatch):
    # torch 2.6 cannot draw these for meta tensors.
    monkeypatch.setattr(torch, "_standard_gamma", lambda shape, **_: torch.empty_like(shape))
    # A meta tensor has no values, so any branch on one, or copy to the host, would raise.
    results = every_result(torch.empty(4, dim, device="meta"), torch.empty(4, device="meta"))
    assert {value.device.type for value in results} == {"meta"}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_results_are_float32_or_better_and_ignore_autocast(dtype):
    mu, kappa = unit(4, 128, dtype=dtype), torch.tensor([1.0, 70, 600, 9000], dtype=dtype)
    plain = every_result(mu, kappa)
    with torch.autocast("cpu"):
        mixed = every_result(mu, kappa)
    assert {value.dtype for value in mixed} == {torch.promote_types(dtype, torch.float32)}
    assert all(map(torch.equal, plain[:-1], mixed[:-1]))


def test_scores_broadcast():
    mu, kappa = unit(5, 8), torch.rand(5, dtype=torch.float64) * 50
    for score in (vmf.mutual_likelihood, vmf.kl_divergence):
        loop = [[score(mu[i], kappa[i], mu[j], kappa[j]) for j in range(5)] for i in range(5)]
        torch.testing.assert_close(score(mu[:, None], kappa[:, None], mu, kappa), double(loop))


def test_fusion_is_the_product_of_densities_in_any_order():
    mu, kappa, points = unit(4, 6), torch.rand(4, dtype=torch.float64) * 30, unit(9, 6)
    product = sum(
        stats.vonmises_fisher(m, float(k)).logpdf(points)
        for m, k in zip(mu.numpy(), kappa, strict=True)
    )
    fused, total = vmf.fuse(mu, kappa)
    assert np.ptp(product - vmf.VonMisesFisher(fused, total).log_prob(points).numpy()) < 1e-9
    torch.testing.assert_close(vmf.fuse(mu.flip(0), kappa.flip(0), "mean"), (fused, total / 4))


@pytest.mark.parametrize(("dim", "kappa"), [(2, 0.5), (3, 40.0), (20, 9.0), (128, 300.0), (3, 1e6)])
def test_the_distribution_matches_scipy(dim, kappa):
    mu = unit(dim)
    ours, theirs = vmf.VonMisesFisher(mu, kappa), stats.vonmises_fisher(mu.numpy(), kappa, seed=0)
    samples, reference = ours.sample((4000,)), theirs.rvs(4000)
    assert np.allclose(samples.norm(dim=-1), 1)
    for axis in (mu, unit(dim)):
        assert stats.ks_2samp(samples @ axis, reference @ axis.numpy()).pvalue > 1e-3
    assert np.allclose(ours.log_prob(samples), theirs.logpdf(samples.numpy()))
    assert ours.entropy().item() == pytest.approx(theirs.entropy())
    assert (samples.mean(dim=0) - ours.mean).abs().max() < 0.05  # 4.5 standard errors at most


def test_zero_concentration_is_uniform():
    # On the 2-sphere, each coordinate of a uniform point is itself uniform.
    samples = vmf.VonMisesFisher(double([1.0, 0, 0]), 0.0).sample((4000,))
    assert all(stats.kstest(x, "uniform", (-1, 2)).pvalue > 1e-3 for x in samples.T)


def test_registered_kl_matches_sampling():
    p = vmf.VonMisesFisher(unit(3, 5), double([1.0, 8, 50]))
    q = vmf.VonMisesFisher(unit(5), 4.0).expand((3,))
    samples = p.sample((20_000,))
    assert samples.shape == (20_000, 3, 5)
    terms = p.log_prob(samples) - q.log_prob(samples)
    error = (torch.distributions.kl_divergence(p, q) - terms.mean(dim=0)).abs()
    assert (error < 4 * terms.std(dim=0) / math.sqrt(20_000)).all()


def test_bad_arguments_are_refused(monkeypatch):
    # The first torch.compile in a process turns this default off.
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)
    assert vmf.log_normalizer(-1.0, 8).isnan()
    for message, call in {
        "at least 2": lambda: vmf.entropy(1.0, 1),
        "3 and 4": lambda: vmf.kl_dirac(unit(3), 1.0, unit(4)),
        "radius": lambda: vmf.kl_dirac(unit(3), 1.0, unit(3), radius=0),
        "'sum' or 'mean'": lambda: vmf.fuse(unit(2, 3), 1.0, "max"),
        "UnitSphere": lambda: vmf.VonMisesFisher(2 * unit(3), 1.0),
        "concentration": lambda: vmf.VonMisesFisher(unit(3), -1.0),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_matches_the_cpu_without_synchronising():
    mu, kappa = unit(4, 512), double([0, 70, 600, 1e6])
    on_device = mu.cuda(), kappa.cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = every_result(*on_device)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close([x.cpu() for x in results[:-1]], every_result(mu, kappa)[:-1])
