"""A cycle that follows the optimiser's rate, and resuming under a schedule that has changed."""

from typing import Any

from mmengine import optim
from mmengine.runner import EpochBasedTrainLoop, Runner

from mmhyperface.errors import InputError
from mmhyperface.io.config_text import read_config_text
from mmhyperface.registry import PARAM_SCHEDULERS

_SCHEDULE = "optim_wrapper", "param_scheduler", "train_cfg", "auto_scale_lr"


@PARAM_SCHEDULERS.register_module()
class OneCycleLR(optim.OneCycleLR):
    """MMEngine's, which peaks at the optimiser's own rates unless ``eta_max`` is given."""

    def __init__(self, optimizer: Any, eta_max: Any = None, **options: Any) -> None:
        own = [group.get("initial_lr", group["lr"]) for group in optimizer.param_groups]
        super().__init__(optimizer, eta_max=own if eta_max is None else eta_max, **options)


def _optimizer_in(settings: dict[str, Any]) -> str:
    kind = settings.get("optim_wrapper", {}).get("optimizer", {}).get("type", "")
    return kind.rpartition(".")[2]


def _replay(runner: Runner, checkpoint: dict[str, Any]) -> None:
    """Step a run's new schedulers to where the checkpoint was saved."""
    steps, meta = len(runner.train_dataloader), checkpoint["meta"]
    schedulers = runner.param_schedulers or []
    runner.optim_wrapper._global_step = meta["iter"]  # Or they warn of a step before any update.
    for step in range(1, meta["iter"] + 1):
        ends_epoch = step % steps == 0 and step // steps <= meta["epoch"]
        for scheduler in schedulers:
            if ends_epoch or not scheduler.by_epoch:
                scheduler.step()
    for scheduler in (own for own in schedulers if getattr(own, "need_val_args", False)):
        history = checkpoint["message_hub"]["log_scalars"].get(f"val/{scheduler.monitor}")
        for figure in history.data[0] if history else ():
            scheduler.step({scheduler.monitor: figure})


def follow_config(runner: Runner, checkpoint: dict[str, Any]) -> None:
    """Change a checkpoint so that the run goes on by the schedule that it has now.

    The optimiser keeps its moments. Its rate, decay and momentum become what they would be at this
    step, had the run begun with this config. If an epoch now has another number of steps, the run
    goes on at the same share of it.
    """
    meta, steps = checkpoint["meta"], len(runner.train_dataloader)
    before, now = read_config_text(meta.get("cfg")), read_config_text(runner.cfg.pretty_text)
    earlier = meta.get("steps_per_epoch", steps)
    same = "optim_wrapper" in before and all(before.get(key) == now.get(key) for key in _SCHEDULE)
    if same and earlier == steps and {"optimizer", "param_schedulers"} <= checkpoint.keys():
        return
    wrapper = runner.optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)
    if runner.param_schedulers is not None:
        runner.param_schedulers = runner.build_param_scheduler(runner.param_schedulers)
    if earlier != steps and isinstance(runner.train_loop, EpochBasedTrainLoop):
        done = (meta["iter"] - meta["epoch"] * earlier) * steps // earlier
        meta["iter"] = meta["epoch"] * steps + done - done % wrapper._accumulative_counts
        runner.logger.warning(
            f"An epoch had {earlier} steps and now has {steps}. The schedule was stretched to fit, "
            f"and goes on from step {meta['iter']}."
        )
    _replay(runner, checkpoint)
    checkpoint.pop("param_schedulers", None)
    if saved := checkpoint.get("optimizer"):
        fresh = wrapper.state_dict()
        groups = [[group["params"] for group in own["param_groups"]] for own in (saved, fresh)]
        if groups[0] != groups[1] or len({_optimizer_in(before), _optimizer_in(now)} - {""}) > 1:
            raise InputError(
                "it was trained by another optimiser, or with other groups of weights, so its "
                "state does not fit. Restore the optimiser's type and paramwise_cfg, or start "
                "from it with load_from, without --resume."
            )
        saved.update({k: fresh[k] for k in ("param_groups", "base_param_settings") if k in fresh})
    rate = wrapper.param_groups[-1]["lr"]
    runner.logger.info(f"By this config, the rate at step {meta['iter']} is {rate:.3g}.")
