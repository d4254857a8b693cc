import pytest

from tests.transcripts import Edit, Own, Shell, append, looping
from turnwatch.core.signals.completion import says_done
from turnwatch.files.policies import load_policy
from turnwatch.offline.replay import replay_file


@pytest.fixture
def replay(folder):
    def of(steps, policy="default"):
        return replay_file(append(folder / "a.jsonl", Own()(*steps)), load_policy(policy))[-1]

    return of


def turn(*calls, **extra):
    return {"type": "turn", "calls": list(calls), **extra}


def tool(name, output="", **given):
    return {"tool": name, "input": given, "output": output, "status": "ok"}


def polling(turns):
    started = turn({"command": "make world", "status": "running"})
    return [started, *[turn(tool("BashOutput", "still running", id=1))] * turns]


def page(n):
    lines = "\n".join(f"{line}\tvalue_{line} = {line * 7}" for line in range(40 * n, 40 * n + 40))
    return turn(tool("Read", lines, file_path="big.py", offset=40 * n, limit=40))


HEALTHY = {
    "polling a long job": polling(80),
    "sleeping and looking": [Shell("sleep 30"), Shell("tail -1 job.log", 0, "building")] * 40,
    "reading a file 40 lines at a time": [page(n) for n in range(80)],
    "the same edit in many files": [Edit(f"src/m{n}.py") for n in range(80)],
    "parallel reads with equal endings": [
        turn(
            *(
                tool("Read", f"def f{n}_{k}():\n  return {n}{k}\n}}", path=f"{n}{k}")
                for k in range(3)
            )
        )
        for n in range(60)
    ],
    "a count that moves": [Shell("./migrate", 0, f"{n} rows left") for n in range(80)],
}
LOOPS = {
    "empty polls without end": polling(200),
    "fresh prose between equal calls": [Shell("grep x y", 1, say=f"Idea {n}.") for n in range(40)],
    "a subagent's one search": [turn(tool("Grep", "none", pattern="x"), agent="sub")] * 40,
    "new timestamps, pids and retry counts": [
        Shell("./up", 1, f"2026-03-01 10:00:{n:02} pid {4000 + n}: refused (attempt {n}) in 0.{n}s")
        for n in range(40)
    ],
    "a short cycle": [Shell("cat a", 0, "a"), Shell("make", 2, "error"), Shell("ls", 0, "a")] * 15,
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_work_reaches_no_tier(replay, name):
    assert replay(HEALTHY[name]).decisions == []


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_is_escalated_with_what_it_repeats(replay, name):
    escalation = next(decision for decision in replay(LOOPS[name]).decisions if decision.tier == 2)
    assert "same" in escalation.evidence[0]


def test_entropy_and_its_companions_are_over_the_last_ten_turns(replay):
    final = replay([turn(tool(name)) for name in "zzzzz" + "aaaaabbbcc"]).trace.reading
    assert final.tool_entropy == pytest.approx(1.4855, abs=1e-4)
    assert (final.diversity, final.top_share) == (0.3, 0.5)
    assert final.bigram_repeats == pytest.approx(1 - 7 / 14)


def test_actions_make_an_agent_with_only_a_shell_measurable(replay):
    final = replay(
        [Shell(f"cd /srv && {name} x") for name in ("ls", "cat", "make", "grep")]
    ).trace.reading
    assert (final.tool_entropy, final.action_entropy) == (0, 2)


def test_completion_signals(replay):
    done, on = Shell("ls", say="The fix is complete."), Shell("ls", say="Let me look.")
    final = replay([on, done, done, done, Edit("a.py"), done, on]).trace.reading
    assert (final.completion_rate, final.completion_streak) == (0.6, 3)
    assert (final.turns_since_completion, final.has_patch) == (5, True)


@pytest.mark.parametrize(
    ("text", "done"),
    [
        ("All 12 tests now pass.", True),
        ("## Summary of changes", True),
        ("There is nothing left to do.", True),
        ("The last failure is unrelated to my change.", True),
        ("Let me check that the tests pass.", False),
        ("The bug is not fixed.", False),
        ("Is the fix correct?", False),
    ],
)
def test_completion_language(text, done):
    assert says_done(text) == done


def test_a_score_uses_only_the_past(replay, folder):
    short = replay(looping(15)).scores
    (folder / "a.jsonl").unlink()
    assert replay([*looping(15), Edit("a.py"), *looping(9)]).scores[:15] == short
    assert short[:4] == [None] * 4


@pytest.mark.parametrize(
    ("rule", "step", "turn_fired"),
    [
        ("entropy_collapse", Shell("ls"), 1),
        ("completion_language", turn(tool("a"), probe={"score": 0.3}), 1),
        ("completion_language", Shell("touch a", say="The fix is complete."), 2),
        ("stale_completion", Shell("touch a", say="The fix is complete."), 24),
        ("probe_disagreement", turn(tool("a"), probe={"layers": [0.1, 0.9]}), 22),
    ],
)
def test_the_papers_rules(replay, tmp_path, rule, step, turn_fired):
    text = f'version = 1\nbase = "none"\n[signals]\nturn_budget = 30\n[tier2]\nrules = ["{rule}"]'
    (decision,) = replay([step] * 30, append(tmp_path / "p.toml", text)).decisions
    assert (decision.rule, decision.turn) == (rule, turn_fired)


@pytest.mark.parametrize(("ending", "wandered"), [("budget", True), ("finished", False)])
def test_v1_is_the_verdict_on_a_run_that_has_ended(replay, ending, wandered):
    steps = [Shell("touch a", say="The fix is complete.")] * 5
    assert replay([*steps, {"type": "end", "reason": ending}]).trace.paper_verdict is wandered
