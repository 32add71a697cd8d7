"""The manual's links, and the spelling of its commands. ``test_manual`` runs them."""

import re
import runpy
import shlex
import sys

import pytest
from helpers import BLOCK, PAGES, ROOT
from processes import on_ranks
from surface import subcommands

from mmhyperface.cli.main import build_parser


def anchors(page):
    titles = re.findall(r"^#+ (.*)$", BLOCK.sub("", page.read_text("utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def check_command(line):
    words = shlex.split(line, comments=True)
    for word in words:
        assert not word.startswith(("configs/", "tools/", "benchmarks/")) or (ROOT / word).exists()
    if words[:1] == ["mmhyperface"]:
        assert build_parser().parse_args(words[1:]).run


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_and_commands_parse(page):
    text = page.read_text("utf-8")
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", text)):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"
    for kind, code in BLOCK.findall(text):
        for line in code.replace("\\\n", "").splitlines() if kind == "bash" else ():
            check_command(line)


@pytest.mark.parametrize("parser", subcommands(build_parser()), ids=lambda parser: parser.prog)
def test_every_subcommands_help_ends_in_an_example_that_parses(parser):
    example = parser.format_help().splitlines()[-1].strip()
    assert example.startswith(parser.prog)
    check_command(example)


def test_the_help_lists_every_command_by_job_with_its_example():
    text = build_parser().format_help()
    for parser in subcommands(build_parser()):
        assert re.search(rf"^ +mmhyperface {parser.prog.split()[1]} ", text, re.M), parser.prog


def build_reference(out):
    sys.argv = ["build_docs.py", "--out", str(out)]
    runpy.run_path(str(ROOT / "tools/build_docs.py"), run_name="__main__")


@pytest.mark.slow
def test_the_reference_builds_and_holds_every_public_name(tmp_path):
    on_ranks(1, build_reference, tmp_path)
    site = "".join(path.read_text("utf-8") for path in tmp_path.rglob("*.html"))
    page = (ROOT / "docs/api.md").read_text("utf-8").partition("## Stored files")[0]
    names = {
        n
        for row in re.findall(r"^\|.*\| (`.*) \|$", page, re.M)
        for n in re.findall(r"`(\w+)`", row)
    }
    found = set(re.findall(r'<section id="(\w+)">', site))
    assert len(names) > 80 and not names - found
