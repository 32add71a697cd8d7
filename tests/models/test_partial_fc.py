import pytest
import sharded_cases
import torch
from helpers import KAPPA, SGD, tiny_model, train, weights, write_config
from processes import distributed, on_ranks
from torch.nn.functional import normalize

from mmhyperface.engine.sharding import ShardedOptimWrapper
from mmhyperface.models import MarginHead, PartialFCHead

SHARDED = dict(type="PartialFCHead", num_classes=12, scale=16.0, m3=0.2)


def test_with_every_class_it_equals_the_dense_head():
    sharded_cases.compare()


@pytest.mark.slow
def test_it_equals_the_dense_head_on_several_processes():
    assert on_ranks(3, sharded_cases.compare_in_a_group) == 3


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_sampled_step_touches_only_the_sampled_rows(accumulate):
    head = PartialFCHead(1000, 8, sample_rate=0.1, scale=4.0, m3=0.2)
    shift = torch.nn.Parameter(torch.zeros(8))
    optimizer = torch.optim.SGD([shift], lr=0.5, momentum=0.9, weight_decay=0.1)
    wrapper = ShardedOptimWrapper(optimizer, accumulative_counts=accumulate)
    wrapper.attach(head)
    momentum, samples, draw = torch.zeros(1000, 8), [], head._sample
    head._sample = lambda *arguments: samples.append(draw(*arguments)) or samples[-1]
    for _ in range(3):
        before, gradient, touched = head.weight.clone(), torch.zeros(1000, 8), set()
        for _ in range(accumulate):
            mu, labels = normalize(torch.randn(6, 8)), torch.randint(1000, (6,))
            loss = head(mu + 0 * shift, labels)
            rows = samples[-1]
            assert len(rows) == 100 and torch.isin(labels, rows).all()
            # The same as a dense head that has only those classes.
            small = MarginHead(100, 8, scale=4.0, m3=0.2)
            small.load_centers(before[rows])
            wanted = small(mu, torch.searchsorted(rows, labels))
            torch.testing.assert_close(loss, wanted)
            gradient[rows] += torch.autograd.grad(wanted, small.weight)[0] / accumulate
            touched |= set(rows.tolist())
            wrapper.update_params(loss)
        used = torch.isin(torch.arange(1000), torch.tensor(sorted(touched)))[:, None]
        momentum = torch.where(used, 0.9 * momentum + gradient + 0.1 * before, momentum)
        torch.testing.assert_close(head.row_state["momentum_buffer"], momentum)
        torch.testing.assert_close(head.weight, before - 0.5 * momentum * used)
        assert torch.equal(head.weight[~used[:, 0]], before[~used[:, 0]])


@pytest.mark.parametrize("passes", [1, 3])
@pytest.mark.parametrize("rate", [0.3, 1.0])
def test_the_rows_gradient_is_handed_over_even_if_the_embeddings_need_none(rate, passes):
    head, wanted = PartialFCHead(5000, 8, rate, scale=8.0, m2=0.3), torch.zeros(5000, 8)
    samples, draw = [], head._sample
    head._sample = lambda *arguments: samples.append(draw(*arguments)) or samples[-1]
    for _ in range(passes):
        mu, labels = normalize(torch.randn(6, 8)), torch.tensor([7, 7, 0, 4999, 1024, 1023])
        head(mu, labels).backward()
        rows = torch.arange(5000) if rate == 1 else samples[-1]
        dense = MarginHead(len(rows), 8, scale=8.0, m2=0.3)
        dense.load_centers(head.weight[rows])
        wanted[rows] += torch.autograd.grad(
            dense(mu, torch.searchsorted(rows, labels)), dense.weight
        )[0]
    found, taken = torch.zeros_like(wanted), head.take_row_gradient()
    for where, _, gradient in taken.blocks(head.weight):
        found[where] = gradient
    if taken.touched is not None and rate < 1:
        assert torch.equal(taken.touched.nonzero()[:, 0], torch.cat(samples).unique())
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)
    assert not head.take_row_gradient()


@pytest.mark.slow
def test_a_run_resumes_on_another_number_of_processes_and_rows_keep_their_class(data, tmp_path):
    settings = {
        **SGD,
        "train_cfg.max_epochs": 3,
        "train_dataloader.batch_size": 8,
        "param_scheduler": dict(type="PolyLR", eta_min=0.0, by_epoch=False),
        "default_hooks.checkpoint": dict(by_epoch=False, interval=9, max_keep_ckpts=-1),
        "model.head": SHARDED,
    }
    config = write_config(tmp_path / "c.py", data, **settings)
    distributed(2, "train", config)
    saved = torch.load(tmp_path / "c/iter_9.pth", weights_only=True)
    assert saved["head_optimizer"]["momentum_buffer"].abs().sum(dim=1).all()

    flags = "--resume", tmp_path / "c/iter_9.pth", "--work-dir", tmp_path / "three"
    done, log = distributed(3, "train", config, *flags)
    assert "had 6 steps and now has 4" in log and "from step 6" in log
    last = torch.load(done["checkpoint"], weights_only=True)
    rates = last["message_hub"]["log_scalars"]["train/lr"][0][9:]
    assert rates.tolist() == pytest.approx([0.02 * (1 - step / 11) for step in range(6, 12)])
    before, after = (normalize(c["state_dict"]["head.weight"]) for c in (saved, last))
    assert (before @ after.T).argmax(dim=1).tolist() == list(range(12)) and not torch.equal(
        before, after
    )


def test_later_stages_use_a_sharded_classifier_without_changing_it(trained, data, tmp_path):
    head, centers = SHARDED, weights(trained.first)["head.weight"]
    member = train(
        tmp_path / "m.py", data, tiny_model(head=dict(head, centers_from=str(trained.first)))
    )
    kappa = tiny_model(head=head, kappa_head=KAPPA)
    sure = train(tmp_path / "k.py", data, kappa, "--amp", load_from=str(trained.first))
    assert all(torch.equal(weights(path)["head.weight"], centers) for path in (member, sure))
