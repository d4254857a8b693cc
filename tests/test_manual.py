"""The manual's links, options and example policies are real."""

import re
from pathlib import Path

import pytest

from tests.transcripts import Own, Say
from turnwatch.cli import COMMANDS, load

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    found = [
        pytest.param(block, id=page.name)
        for page in PAGES
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    assert found
    return found


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_each_example_calls_a_command_with_options_that_it_has():
    text = "".join(block.values[0] for block in blocks("sh"))
    calls = re.findall(r"(?:^|&& )turnwatch ([^#&>'\n]+)", text, re.MULTILINE)
    assert calls
    for call in calls:
        name, *words = call.partition(" -- ")[0].split()
        assert name in COMMANDS, call
        command = load(name)
        if name == "ledger":
            command = command.commands[words[0]]
        known = {option for each in command.params for option in each.opts + each.secondary_opts}
        assert {word for word in words if word.startswith("--")} <= known, call


@pytest.mark.parametrize(
    "example", [block for block in blocks("toml") if "[[receiver]]" not in block.values[0]]
)
def test_each_example_policy_works_as_it_stands(turnwatch, folder, example):
    (folder / "own.toml").write_text(example)
    (folder / "run.jsonl").write_text(Own()(Say("Hello.")))
    done = turnwatch("replay", folder / "run.jsonl", "--policy", folder / "own.toml")
    assert done.returncode == 0, done.stderr
