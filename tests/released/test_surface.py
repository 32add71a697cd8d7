"""What the manual shows, and so what programs and configs were written against."""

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
COMMANDS = {parser.prog: flags(parser) for parser in subcommands(build_parser())}


def check_arguments(found, before):
    now, named = arguments(found), [entry for entry in before if entry[1] != "VAR_KEYWORD"]
    assert now[: len(named)] == named and before[-1:] in ([], named[-1:], now[-1:]), found
    assert all(default or kind.startswith("VAR") for _, kind, default in now[len(named) :]), found


def test_a_name_is_where_it_was_and_takes_what_it_took():
    for path, before in RELEASED["names"].items():
        if before is None:
            assert isinstance(found := resolve_name(path), property) or issubclass(found, Exception)
        else:
            check_arguments(resolve_name(path), before)


@pytest.mark.parametrize("registry", RELEASED["registries"])
def test_a_registered_part_takes_what_it_took(registry):
    for name, before in RELEASED["registries"][registry].items():
        check_arguments(getattr(root, registry).get(f"mmhyperface.{name}"), before)


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command_keeps_its_flags(command):
    now = dict(COMMANDS[command])
    for name, before in RELEASED["commands"][command].items():
        found = now.pop(name)
        assert set(before["choices"] or ()) <= set(found["choices"] or before["choices"] or ())
        assert (found["nargs"], found["default"]) == (before["nargs"], before["default"]), name
        assert before["required"] or not found["required"], name
    assert not [name for name, added in now.items() if added["required"]]


def test_every_command_that_reads_faces_takes_the_same_flags():
    wanted = {
        "--data-root",
        "--columns",
        "--landmarks",
        "--detector",
        "--aligned",
        "--skip-damaged",
    }
    reading = [name for name, own in COMMANDS.items() if wanted & own.keys()]
    assert len(reading) > 20 and all(wanted <= COMMANDS[name].keys() for name in reading)


def test_configs_keep_their_names():
    assert set(RELEASED["configs"]) <= set(result("configs")["configs"])


def test_every_name_that_the_api_page_offers_is_pinned():
    page = (ROOT / "docs/api.md").read_text("utf-8").partition("## Stored files")[0]
    pinned = {re.split("[:.]", path)[-1] for path in RELEASED["names"]}
    pinned.update(*RELEASED["registries"].values())
    assert set(re.findall(r"`([A-Za-z]\w+)`", page)) - {"mmhyperface"} <= pinned
