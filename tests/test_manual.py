"""The manual's links, options and example policies are real."""

import re
from pathlib import Path

import pytest

from tests.transcripts import Own, Say
from turnwatch.cli import COMMANDS, load

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [README, ROOT / "CHANGELOG.md", *MANUAL]


def name_of(page):
    return str(page.relative_to(ROOT))


def links(page):
    """The file and the anchor of each link that stays within the repository."""
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        yield (page.parent / name).resolve() if name else page, anchor


def blocks(language):
    found = [
        pytest.param(block, id=name_of(page))
        for page in PAGES
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    assert found
    return found


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_each_link_leads_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), target


def test_the_readme_links_every_page():
    assert {page.resolve() for page in MANUAL} <= {target for target, _ in links(README)}


def test_each_page_that_the_code_names_exists():
    named = {
        (name_of(file), page)
        for folder in ("monitor", "policies", "deploy", "bench")
        for file in (ROOT / folder).rglob("*")
        if file.suffix in (".py", ".toml", ".yml", ".yaml", ".sh")
        for page in re.findall(r"\bdocs/[\w/]+\.md", file.read_text())
    }
    assert named
    assert {(file, page) for file, page in named if not (ROOT / page).exists()} == set()


def test_the_architecture_names_each_folder_of_the_package():
    table = (ROOT / "docs" / "architecture.md").read_text().partition("\n## ")[0]
    package = ROOT / "monitor" / "turnwatch"
    folders = [*package.glob("*/__init__.py"), *package.glob("core/*/__init__.py")]
    named = set(re.findall(r"`(\w+)/`", table))
    assert named == {"monitor"} | {each.parent.name for each in folders}


def test_each_example_calls_a_command_with_options_that_it_has():
    examples = "".join(block.values[0] for block in blocks("sh"))
    calls = re.findall(r"(?:^|&& |^\w+=\S+ )turnwatch ([^#&>'\n]+)", examples, re.MULTILINE)
    calls += re.findall(r"`turnwatch ([a-z-]+(?: -[^`]+)?)`", "".join(map(Path.read_text, MANUAL)))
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
