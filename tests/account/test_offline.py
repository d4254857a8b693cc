"""`report` and `replay` bill each response once, and judge caps over whole sessions."""

import os
from datetime import UTC, datetime, timedelta

import pytest

from tests.account.test_caps import capped, work
from tests.transcripts import FAILED, Claude, Say, Shell, append, jsonl, objects

MONDAY = datetime(2026, 3, 2, 9, tzinfo=UTC)
DONE = Say("That is all.")


def dollars(writer, *steps, model="depot-1"):
    """Gives the records of these steps, each of which costs a dollar."""
    return writer(*steps).replace("claude-test", model)


def written(path, text, minutes=0):
    os.utime(append(path, text), (MONDAY.timestamp() + 86_400 * 9 + 60 * minutes,) * 2)
    return path


def subagent(folder, session, turns, time=MONDAY):
    writer = Claude(time=time, isSidechain=True, agentId="a1")
    text = dollars(writer, *work(turns)).replace(f'Id": "{writer.session}"', f'Id": "{session}"')
    return append(folder / session / "subagents/agent-a1.jsonl", text)


@pytest.fixture
def ask(turnwatch, tmp_path):
    def rows(*arguments, caps="", zone="UTC", code=0):
        policy = ("--policy", capped(tmp_path, caps))
        done = turnwatch(*arguments, *policy, "--json", env=os.environ | {"TZ": zone})
        assert done.returncode == code, done.stderr
        return objects(done.stdout)

    return rows


def of_type(rows, type):
    return [row for row in rows if row["type"] == type]


def groups(rows):
    return {row["name"]: row["dollars"] for row in of_type(rows, "group")}


def kinds(rows):
    return [concern["kind"] for row in of_type(rows, "run") for concern in row["concerns"]]


def fork(folder, shared):
    writer = Claude("s-1", MONDAY)
    start = dollars(writer, *shared)
    written(folder / "s-1.jsonl", start + dollars(writer, *work(3, 10)))
    branch = (start + dollars(writer, *work(4, 20))).replace('Id": "s-1"', 'Id": "s-2"')
    written(folder / "s-2.jsonl", branch, minutes=1)


def test_a_fork_in_the_middle_of_a_run_adds_only_its_own_turns(ask, folder):
    fork(folder, work(3))
    totals, *runs = ask("report", folder, "--all")
    assert (totals["dollars"], totals["turns"], totals["tokens"]) == (10, 10, 10_000)
    assert [(run["cost"], run["tokens"], run["model"]) for run in runs] == [
        (6, 6000, "depot-1"),
        (4, 4000, "depot-1"),
    ]
    replayed = {run["run"]: run["cost"] for run in ask("replay", folder)}
    assert replayed == {run["run"]: run["cost"] for run in runs}


def test_a_concern_from_before_a_fork_is_told_once(ask, folder):
    fork(folder, [Shell("git push --force origin main")])
    assert kinds(ask("report", folder)) == ["breach", "cut_off", "cut_off"]  # neither one ends


def test_a_copy_that_lost_its_start_is_no_run(ask, folder):
    text = dollars(Claude(time=MONDAY), *work(2), Shell("pytest", 1, FAILED), Say("Tests pass."))
    written(folder / "a.jsonl", text)
    written(folder / "b.jsonl", "".join(text.splitlines(keepends=True)[3:]), minutes=1)
    rows = ask("report", folder)
    assert (rows[0]["runs"], rows[0]["copies"], rows[0]["dollars"]) == (1, 1, 4)
    assert kinds(rows) == ["contradicted"]
    assert [run["cost"] for run in ask("replay", folder)] == [4, 0]


def test_a_cap_counts_the_files_of_subagents(ask, folder):
    append(folder / "s-1.jsonl", dollars(Claude("s-1", MONDAY), *work(5)))
    subagent(folder, "s-1", 3, MONDAY + timedelta(minutes=1))
    assert ask("report", folder, caps="cost = 5")[0]["would_stop"] == 1
    assert ask("report", folder, caps="cost = 8")[0]["would_stop"] == 0
    (cap,) = [cap for run in ask("replay", folder, caps="cost = 5") for cap in run["caps"]]
    assert (cap["tier"], cap["rule"], cap["turn"]) == (3, "max_cost", 5)


def test_a_cap_counts_what_was_spent_before_the_window(ask, folder):
    old = subagent(folder, "s-1", 3)
    os.utime(old, (MONDAY.timestamp(),) * 2)
    append(folder / "s-1.jsonl", dollars(Claude("s-1"), *work(3)))
    totals = ask("report", folder, "--since", "1h", caps="cost = 5")[0]
    assert (totals["dollars"], totals["would_stop"]) == (3, 1)


def test_a_fork_is_not_capped_for_its_history(ask, folder):
    fork(folder, work(3))
    assert kinds(ask("report", folder, caps="cost = 6")) == ["cut_off", "cut_off"]


def test_the_daily_cap_spans_sessions_but_not_days(ask, folder):
    for name, hours in (("a", 0), ("b", 1), ("c", 48)):
        writer = Claude(time=MONDAY + timedelta(hours=hours))
        append(folder / f"{name}.jsonl", dollars(writer, *work(3), DONE))
    runs = ask("replay", folder, caps="daily_cost = 5")
    assert [[(c["rule"], c["turn"]) for c in run["caps"]] for run in runs] == [
        [],
        [("daily_cost", 2)],
        [],
    ]


def test_prompts_that_are_answered_in_words_are_capped(ask, folder):
    writer = Claude(time=MONDAY)
    text = dollars(writer, DONE)
    for _ in range(3):
        text += writer.prompt("And then?") + dollars(writer, DONE)
    runs = ask("replay", append(folder / "a.jsonl", text), caps="cost = 1.5")
    assert [[cap["tier"] for cap in run["caps"]] for run in runs] == [[], [2], [3], []]


def test_a_file_stands_for_its_session(ask, folder):
    root = append(folder / "s-1.jsonl", dollars(Claude("s-1", MONDAY), DONE))
    its_own = subagent(folder, "s-1", 9)
    subagent(folder, "s-2", 4)
    assert ask("report", root)[0]["dollars"] == ask("report", root, its_own)[0]["dollars"] == 10
    assert [run["cost"] for run in ask("replay", root)] == [1, 9]


@pytest.fixture
def days(folder):
    """One run spends $2 on Monday at 23:05 and $3 on Tuesday at 00:20. Another spends $1 later."""
    writer = Claude("s-1", MONDAY.replace(hour=23, minute=5))
    text = dollars(writer, *work(2))
    writer._time += timedelta(minutes=75)
    append(folder / "s-1.jsonl", text + dollars(writer, *work(3, 2), model="depot-2"))
    later = Claude("s-2", MONDAY + timedelta(days=3), cwd="/srv/shop")
    append(folder / "s-2.jsonl", dollars(later, DONE))
    return folder


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        (("--since", "2026-03-03"), 4),
        (("--until", "2026-03-02"), 2),
        (("--since", "2026-03-03", "--until", "2026-03-03"), 3),
        (("--since", "2026-03-02 23:04", "--until", "2026-03-03T00:19"), 2),
        (("--since", "2026-03-02 23:06", "--until", "2026-03-03T00:21"), 3),
        (("--until", "1d"), 6),
    ],
)
def test_a_window_counts_responses(ask, days, window, expected):
    totals, *runs = ask("report", days, *window, "--all")
    assert totals["dollars"] == totals["turns"] == sum(run["cost"] for run in runs) == expected


@pytest.mark.parametrize(
    ("by", "zone", "expected"),
    [
        ("project", "UTC", {"depot": 5, "shop": 1}),
        ("model", "UTC", {"depot-1": 3, "depot-2": 3}),
        ("session", "UTC", {"s-1": 5, "s-2": 1}),
        ("day", "UTC", {"2026-03-02": 2, "2026-03-03": 3, "2026-03-05": 1}),
        ("day", "NPT-5:45", {"2026-03-03": 5, "2026-03-05": 1}),
    ],
)
def test_groups_add_up_to_the_total(ask, days, by, zone, expected):
    rows = ask("report", days, "--by", by, zone=zone)
    assert groups(rows) == expected
    assert not any(row["at_least"] for row in rows)


def test_projects_of_one_name_stay_apart(ask, folder):
    for name in ("a", "b"):
        append(folder / f"{name}.jsonl", dollars(Claude(cwd=f"/srv/{name}/web"), DONE))
    assert groups(ask("report", folder, "--by", "project")) == {"/srv/a/web": 1, "/srv/b/web": 1}


def test_a_project_has_its_worktrees_and_the_folders_that_its_agents_enter(ask, folder):
    writer = Claude()
    text = dollars(writer, DONE) + writer.prompt("And the docs.")
    inside = dollars(writer, DONE)
    append(folder / "a.jsonl", text + inside.replace("/srv/depot", "/srv/depot/docs"))
    append(folder / "b.jsonl", dollars(Claude(cwd="/srv/depot/.worktrees/3"), DONE))
    append(folder / "c.jsonl", dollars(Claude(cwd="/srv"), DONE))
    assert groups(ask("report", folder, "--by", "project")) == {"depot": 3, "srv": 1}


def test_what_leaves_something_out_says_at_least(ask, days):
    def lower_bounds(*paths, code=0):
        rows = ask("report", days, *paths, "--by", "project", code=code)
        return {row.get("name", "total") for row in rows if row.get("at_least")}

    append(days / "c.jsonl", dollars(Claude(cwd="/srv/shop"), DONE, model="home-made"))
    assert lower_bounds() == {"total", "shop"}
    assert lower_bounds(days / "gone", code=3) == {"total", "shop", "depot"}
    append(days / "s-1.jsonl", "{torn\n")
    assert lower_bounds() == {"total", "shop", "depot"}


def test_the_plain_report_answers_the_questions_of_the_morning(turnwatch, days, tmp_path):
    def shown(*options):
        policy = ("--policy", capped(tmp_path, ""))
        return turnwatch("report", days, *policy, *options, env=os.environ | {"TZ": "UTC"}).stdout

    for form in ((), ("--html",), ("--markdown",)):
        text = shown(*form).replace("\\", "")
        for words in ("2026-03-02", "2026-03-05", "shop", "$5.00", "depot-2", "$3.00"):
            assert words in text
    page = shown("--html")
    assert (page.count('class="day"'), "<script" in page) == (4, False)
    assert "Fix the shipping weights." in shown("--by", "session")


def test_a_sidecars_prices_stand_where_the_report_has_none(
    turnwatch, watch, folder, state, tmp_path
):
    writer = Claude()
    path = append(folder / "a.jsonl", dollars(writer, *work(2)))
    sidecar = watch(folder, "--policy", capped(tmp_path, ""))
    sidecar.has_read(2)
    sidecar.stop()
    append(path, dollars(writer, DONE))
    totals = objects(turnwatch("report", folder, "--state", state, "--json").stdout)[0]
    assert (totals["runs"], totals["cost"]) == (1, 3)


def test_a_run_that_shows_only_tools_is_listed_at_an_unknown_cost(ask, folder):
    operation = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "search"}
    span = {
        "traceId": "a" * 32,
        "spanId": "b" * 16,
        "name": "execute_tool search",
        "startTimeUnixNano": "1772442000000000000",
        "endTimeUnixNano": "1772442001000000000",
        "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in operation.items()],
    }
    append(folder / "a.jsonl", jsonl([{"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}]))
    assert [run["cost"] for run in ask("replay", folder)] == [None]
    totals = ask("report", folder)[0]
    assert (totals["runs"], totals["copies"], totals["at_least"]) == (1, 0, True)
