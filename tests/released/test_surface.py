"""What programs and configs were written against. ``surface.json`` only ever gains entries."""

import json
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest
from helpers import ROOT, result
from mmengine.registry import root
from surface import arguments, flags, subcommands

from mmhyperface.cli.main import build_parser

RELEASED = json.loads(Path(__file__).with_name("surface.json").read_text())


@pytest.mark.parametrize("path", RELEASED["names"])
def test_a_name_is_where_it_was_and_takes_what_it_took(path):
    found, before = resolve_name(path), RELEASED["names"][path]
    if before is None:
        assert isinstance(found, property) or issubclass(found, Exception)
        return
    now, named = arguments(found), [entry for entry in before if entry[1] != "VAR_KEYWORD"]
    assert now[: len(named)] == named and before[-1:] in ([], named[-1:], now[-1:])
    assert all(default or kind.startswith("VAR") for _, kind, default in now[len(named) :])


@pytest.mark.parametrize("registry", RELEASED["registries"])
def test_registry_names_lead_to_those_objects(registry):
    for name, path in RELEASED["registries"][registry].items():
        assert getattr(root, registry).get(f"mmhyperface.{name}") is resolve_name(path)


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command_keeps_its_flags(command):
    now = {parser.prog: flags(parser) for parser in subcommands(build_parser())}[command]
    for name, before in RELEASED["commands"][command].items():
        found = now.pop(name)
        assert set(before["choices"] or ()) <= set(found["choices"] or before["choices"] or ())
        assert (found["nargs"], found["default"]) == (before["nargs"], before["default"]), name
        assert before["required"] or not found["required"], name
    assert not [name for name, added in now.items() if added["required"]]


def test_configs_keep_their_names():
    assert set(RELEASED["configs"]) <= set(result("configs")["configs"])


def test_every_name_that_the_api_page_offers_is_pinned():
    page = (ROOT / "docs/api.md").read_text("utf-8").partition("## Stored files")[0]
    pinned = {re.split("[:.]", path)[-1] for path in RELEASED["names"]}
    pinned.update(*RELEASED["registries"].values())
    assert set(re.findall(r"`([A-Za-z]\w+)`", page)) - {"mmhyperface"} <= pinned
