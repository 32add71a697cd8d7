"""Refusing a change to a config that nothing would read, and naming the key that was meant."""

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import SequenceMatcher
from typing import Any

from mmengine.config import Config
from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner

from mmhyperface.errors import InputError

TOP_KEYS = {
    *inspect.signature(Runner).parameters.keys() - {"cfg"},
    *("runner_type", "custom_imports", "model_wrapper_cfg", "find_unused_parameters", "sync_bn"),
    *("compile", "activation_checkpointing", "efficient_conv_bn_eval"),
    *("data_root", "test_root", "quiet", "validate_on_bins", "clip_classifier"),
}
# Where MMEngine passes over an unknown key. Elsewhere it reaches a constructor, which refuses it.
_READ = {
    "": TOP_KEYS,
    "auto_scale_lr": {"enable", "base_batch_size"},
    "custom_imports": {"imports", "allow_failed_imports"},
    "env_cfg": {"cudnn_benchmark", "mp_cfg", "dist_cfg", "resource_limit"},
    "default_hooks": {"runtime_info", "timer", "sampler_seed", "logger", "param_scheduler"}
    | {"checkpoint"},
    "default_hooks.checkpoint": {"type", "priority", *inspect.signature(CheckpointHook).parameters},
    "optim_wrapper.paramwise_cfg": {
        *(f"{kind}_decay_mult" for kind in ("bias", "norm", "dwconv", "flat")),
        *("custom_keys", "bias_lr_mult", "dcn_offset_lr_mult", "bypass_duplicate"),
        "layer_decay_rate",
    },
}


def _keys(settings: Any, prefix: str = "") -> Iterator[str]:
    """Yield the dotted key of everything in nested settings."""
    listed = enumerate(settings) if isinstance(settings, list | tuple) else ()
    for name, value in settings.items() if isinstance(settings, Mapping) else listed:
        yield f"{prefix}{name}"
        yield from _keys(value, f"{prefix}{name}.")


def _read_keys(cfg: Config) -> set[str]:
    named = {f"{section}.{name}".lstrip(".") for section, own in _READ.items() for name in own}
    return named | {key for key in _keys(cfg.to_dict()) if key.partition(".")[0] in TOP_KEYS}


def did_you_mean(key: str, known: Iterable[str]) -> str:
    """Ask after the known keys whose endings are most like this one, if any are."""
    wanted = key.replace("learning_rate", "lr")

    def likeness(other: str) -> float:
        parts = other.split(".")
        endings = (".".join(parts[start:]) for start in range(len(parts)))
        return max(SequenceMatcher(None, wanted, ending).ratio() for ending in endings)

    scores = {other: likeness(other) for other in sorted(known, reverse=True) if other != key}
    best = [other for other, score in scores.items() if score == max(0.6, *scores.values())]
    return f" Did you mean {' or '.join(best[:3])}?" if best else ""


def unread(key: str, cfg: Config, reason: str = "") -> InputError:
    """Return the error for an option that would change nothing."""
    return InputError(
        f"Nothing in {cfg.filename} reads {key}{reason}.{did_you_mean(key, _read_keys(cfg))} "
        "'mmhyperface configs --print CONFIG' shows all the settings."
    )


def check_options(cfg: Config, options: Mapping[str, Any]) -> None:
    """Stop at an option that would change nothing in a run of the config."""
    present, given = {*_keys(cfg.to_dict())}, [*_keys(options)]
    for key in given:
        parts = key.split(".")
        for depth, name in enumerate(parts):
            section, whole = ".".join(parts[:depth]), ".".join(parts[: depth + 1])
            if section not in _READ or name in _READ[section] or name == "_delete_":
                continue
            if depth and (whole in present or f"{whole}.type" in given):
                continue
            if whole not in present:
                raise unread(key, cfg)
            # Imported code may read a variable, unless the config only copies it elsewhere.
            if "custom_imports" not in present or any(k.endswith(f".{name}") for k in present):
                raise unread(key, cfg, ": it is a variable, which was used as the file was read")
    peak = next((key for key in present if re.fullmatch(r"param_scheduler.*\.eta_max", key)), None)
    for key in {"optim_wrapper.optimizer.lr", "auto_scale_lr.enable"} & {*given}:
        if peak and not any(other.startswith("param_scheduler") for other in given):
            raise InputError(
                f"{key} would change nothing, as {cfg.filename} takes its learning rate from "
                f"{peak}. Change that, or set it to None for the optimiser's rate to count."
            )


@contextmanager
def naming_keys(cfg: Config) -> Iterator[None]:
    """If a part refuses one of the config's keys, say which other it may have meant."""
    try:
        yield
    except TypeError as error:
        found, known = (
            re.search(r"unexpected keyword argument '(\w+)'", str(error)),
            _read_keys(cfg),
        )
        if not (wrong := sorted(key for key in known if found and key.endswith(f".{found[1]}"))):
            raise
        places, advice = " and as ".join(wrong), " Keep the one that you meant."
        if len(wrong) == 1:
            advice = did_you_mean(wrong[0].rpartition(".")[2], known - {*wrong})
        raise InputError(
            f"{error}. The config has it as {places}.{advice} To replace an inherited part, add "
            "_delete_=True."
        ) from error
