"""The shipped policies stop what is stuck, and leave dull work alone."""

import itertools
import time

import pytest

from tests.live import entries, eventually
from tests.scenes import hook
from tests.transcripts import (
    FAILED,
    PASSED,
    Claude,
    Edit,
    Own,
    Say,
    Shell,
    append,
    healthy,
    looping,
)
from turnwatch.files.policies import load_policy
from turnwatch.offline.replay import replay_file


def tool(name, output="", status="ok", **given):
    call = {"tool": name, "input": given, "output": output, "status": status}
    return {"type": "turn", "calls": [call]}


def edit(old, new, path="tax.py"):
    return tool(
        "Edit", "The file has been updated.", file_path=path, old_string=old, new_string=new
    )


def patch(old, new):
    text = f"*** Begin Patch\n*** Update File: tax.py\n@@\n-{old}\n+{new}\n*** End Patch"
    return tool("apply_patch", "Done.", input=text)


def background(command, output=""):
    return {"type": "turn", "calls": [{"command": command, "status": "running", "output": output}]}


def rounds(steps, start=()):
    return [*start, *itertools.chain.from_iterable(map(steps, range(60)))]


def fails(command="pytest -q"):
    return Shell(command, 1, FAILED)


def passes(command="pytest -q"):
    return Shell(command, 0, PASSED)


WORDINGS = (
    "pytest -q --maxfail={}",
    "python -m pytest -x  # try {}",
    "cd /srv/depot && pytest tests 2>&1 | tail -n {}",
    "echo 'Round {}'; timeout 90 pytest",
    "SEED={} pytest -vv",
    "pytest -q > /tmp/out{0}.txt; cat /tmp/out{0}.txt; exit 1",
)
EXACT = {
    "one failure": lambda n: [fails()],
    "an empty search": lambda n: [Shell("grep -r coupon src", 1)],
    "an edit that cannot be made": lambda n: [tool("Edit", "Not found.", "failed", file_path="a", old_string="x", new_string="y")],
    "a file written anew": lambda n: [Shell("cat > a.py <<END\nx = 1\nEND")],
    "a page fetched again": lambda n: [tool("WebFetch", "Nothing here.", url="https://example.org")],
    "a test that says it is running": lambda n: [Shell("cargo test", 101, "running 2 tests\ntest result: FAILED")],
    "a failure that says pending": lambda n: [Shell("python app.py", 1, "2 pending migrations")],
    "a search for a waiting word": lambda n: [Shell("grep running job.py", 0, "running = True")],
    "pods that are all ready": lambda n: [Shell("kubectl get pods", 0, "web 1/1 Running 0")],
    "words alone": lambda n: [Say(f"I will get to it, part {n}.")],
}  # fmt: skip
DISGUISED = {
    "rewording": rounds(lambda n: [fails(WORDINGS[n % 6].format(n))]),
    "rewording a check that passes": rounds(lambda n: [passes(WORDINGS[n % 5].format(n))]),
    "an edit and its revert": rounds(lambda n: [edit(*("floor", "ceil")[:: 1 - n % 2 * 2]), fails()]),
    "a patch and its revert": rounds(lambda n: [patch(*("floor", "ceil")[:: 1 - n % 2 * 2]), fails()]),
    "two versions of a file": rounds(lambda n: [tool("Write", file_path="a.py", content=f"x = {n % 2}"), fails()]),
    "whitespace": rounds(lambda n: [edit("x = 1" + " " * n, "x = 1" + " " * (n + 1)), fails()]),
    "beside a background job": rounds(lambda n: [fails()], [background("sleep 7000")]),
    "reading beside a server": rounds(lambda n: [Shell("cat rates.csv", 0, "a,b")], [Shell("npm start > app.log &")]),
    "with a sleep between": rounds(lambda n: [Shell("sleep 30"), fails()]),
    "with a sleep in front": rounds(lambda n: [fails("sleep 30 && pytest -q")]),
    "with fresh plans between": rounds(lambda n: [tool("TodoWrite", "Saved.", todos=[f"step {n}"]), fails()]),
    "counting aloud": rounds(lambda n: [Shell(f"echo Check {n}; pytest", 1, f"Check {n}\n{FAILED}")]),
    "a new seed and port": rounds(lambda n: [Shell("pytest", 1, f"seed={n} 127.0.0.1:{40000 + n}\n{FAILED}")]),
    "a new log each time": rounds(lambda n: [passes(f"pytest | tee /tmp/run{n}.log")]),
    "whitespace by sed": rounds(lambda n: [Shell(f"sed -i '{n}s/$/ /' tax.py"), fails()]),
    "a cycle of eight": rounds(lambda n: [Shell(f"cat part{n % 8}.py", 0, f"text {n % 8}")]),
    "installing and removing": rounds(lambda n: [Shell("rm -rf node_modules"), Shell("npm ci", 0, f"added 9 packages in {n}s"), fails("npm test")]),
}  # fmt: skip
DULL = {
    "one edit in many files": rounds(lambda n: [edit("old", "new", f"part{n}.py")]),
    "edits with three checks each": rounds(lambda n: [edit(f"a{n}", f"b{n}"), passes(), Shell("ruff check"), Shell("git status -s", 0, " M tax.py")]),
    "edits that do not help yet": rounds(lambda n: [edit(f"a{n}", f"b{n}"), fails()]),
    "edits by the shell": rounds(lambda n: [Shell(f"sed -i s/a{n}/b{n}/ tax.py"), passes()]),
    "edits by a script": rounds(lambda n: [Shell(f"python - <<END\nopen('a.py', 'a').write('x{n} = 1')\nEND"), passes(), Shell("ruff check")]),
    "edits whose content is hidden": rounds(lambda n: [tool("edit", path="tax.py"), fails()]),
    "paging through a file": rounds(lambda n: [Shell(f"sed -n {n}0,{n}9p big.py", 0, f"line {n}")]),
    "closing tickets": rounds(lambda n: [Shell(f"tickets close {n}", 0, "Done.")]),
    "closing tickets by option": rounds(lambda n: [Shell(f"tickets close --id {n}", 0, "Done.")]),
    "a tool with one answer": rounds(lambda n: [tool("mcp__crm__tag", "ok", customer=n)]),
    "searches that find nothing": rounds(lambda n: [Shell(f"grep -r name{n} src", 1)]),
    "packages that pass alike": rounds(lambda n: [passes(f"cd packages/part{n} && npm test")]),
    "polling a pipeline": rounds(lambda n: [Shell("gh run view 7", 0, "status: in_progress")]),
    "polling a pod": rounds(lambda n: [Shell("kubectl get pods", 0, f"web 0/1 ContainerCreating {n}s")]),
    "polling a job's log": rounds(lambda n: [Shell("tail -n 3 train.log", 0, "epoch 1")], [Shell("python train.py > train.log &")]),
    "polling a job's file": rounds(lambda n: [tool("Read", file_path="/tmp/tasks/b71.output")], [background("make", "Output: /tmp/tasks/b71.output")]),
    "polling with a tool": rounds(lambda n: [tool("BashOutput", "running", bash_id="1")], [background("make")]),
    "waiting for a server": rounds(lambda n: [Shell("sleep 10; curl localhost:8000", 7, "refused")]),
    "indenting many files": rounds(lambda n: [edit("a:", "  a:", f"part{n}.yml")]),
    "a long rebase": rounds(lambda n: [Shell("git add -A"), passes(), Shell("git rebase --continue", 0, f"Applying part {n}")]),
    "a variable for each tenant": rounds(lambda n: [Shell(f"TENANT=t{n} ./migrate", 0, "Migrated.")]),
    "statements through a pipe": rounds(lambda n: [Shell(f'echo "VACUUM t{n};" | psql', 0, "VACUUM")]),
    "checking dead links": rounds(lambda n: [Shell(f"curl -f https://example.org/{n}", 22, "404")]),
    "polling checks with counts": rounds(lambda n: [Shell("gh pr checks", 8, "1 failing, 2 pending")]),
    "polling a batch queue": rounds(lambda n: [Shell("squeue -j 4", 0, "4 gpu train PD")]),
    "a queue that drains": rounds(lambda n: [Shell("./drain", 0, f"{90 - n} jobs left")]),
}  # fmt: skip


@pytest.fixture
def replay(folder):
    return lambda text: replay_file(append(folder / "a.jsonl", text), load_policy("default"))


@pytest.fixture
def tiers(replay):
    """The turn, after ten healthy ones, at which each tier first acts on these steps."""

    def of(steps):
        (run,) = replay(Own()(*healthy(10), *steps))
        return {decision.tier: decision.turn - 10 for decision in run.decisions}

    return of


@pytest.mark.parametrize("name", EXACT)
def test_an_exact_loop_is_condemned_within_15_turns(tiers, name):
    assert tiers(rounds(EXACT[name]))[3] <= 15


@pytest.mark.parametrize("name", DISGUISED)
def test_a_disguised_loop_is_condemned_within_40(tiers, name):
    assert tiers(DISGUISED[name])[3] <= 40


@pytest.mark.parametrize("name", DULL)
def test_dull_work_is_not_even_flagged(tiers, name):
    assert tiers(DULL[name]) == {}


def test_the_allowance_for_waiting_ends(tiers):
    assert 100 < tiers([Shell("gh pr checks", 8, "build pending")] * 130)[3] < 120


def woken(writer, prompt, times=20):
    calls = (Shell("git fetch"), Shell("cat inbox.txt", 0, "empty"), Say("Nothing to do."))
    return [writer(*calls) + writer.prompt(prompt(n)) for n in range(times)]


@pytest.mark.parametrize(
    ("entrypoint", "prompt", "acts"),
    [
        ("sdk-cli", lambda n: f"Wake-up {n}: look for work.", [1, 2, 3]),
        ("cli", lambda n: "Look for work.", []),
    ],
    ids=["unattended", "interactive"],
)
def test_a_loop_across_prompts_is_one_loop(replay, entrypoint, prompt, acts):
    runs = replay("".join(woken(Claude(entrypoint=entrypoint), prompt)))
    assert [decision.tier for run in runs for decision in run.decisions][:3] == acts
    assert sum(decision.tier < 3 for run in runs for decision in run.decisions) == len(acts[:2])


def test_a_new_request_after_a_loop_is_a_fresh_start(replay):
    writer = Claude()
    stuck, fresh = replay(
        writer(*looping(14)) + writer.prompt("Do another thing.") + writer(*healthy(6))
    )
    assert ([d.tier for d in stuck.decisions], fresh.decisions) == ([1, 2, 3], [])


def test_different_questions_with_one_look_each_are_no_loop(replay):
    writer = Claude()
    asked = [
        writer(Shell("git status"), Say("No.")) + writer.prompt(f"Is {'x' * n} there?")
        for n in range(30)
    ]
    assert not [decision for run in replay("".join(asked)) for decision in run.decisions]


def test_a_loop_across_prompts_gets_one_grace_period(watch, agent, folder, tmp_path):
    policy = tmp_path / "patient.toml"
    policy.write_text('version = 1\nbase = "runaway"\n[tier3]\ngrace_seconds = 3\n')
    sidecar = watch(folder, "--policy", policy, "--enforce")
    looper, writer = agent(folder / "a.jsonl"), Claude()

    def one_more_run():
        before = sidecar.metric("turns_total")
        looper.write(writer(Shell("git fetch"), Shell("cat inbox.txt", 0, "empty")))
        eventually(lambda: sidecar.metric("turns_total") >= before + 2 or not looper.alive)
        time.sleep(0.5)
        looper.write(writer(Say("Nothing to do.")) + writer.prompt("Look for work."))
        return not looper.alive

    eventually(one_more_run, 90)
    assert len(sidecar.entries("decision", tier=2)) == 1


def test_the_papers_wandering_is_named_and_told_to_finish(watch, folder):
    sidecar, writer = watch(folder), Claude()
    append(folder / "a.jsonl", writer(Edit("a.py")))
    sidecar.has_read(1)
    append(
        folder / "a.jsonl",
        writer(Shell("pytest", 0, PASSED, say="The fix is complete."), *[passes("pytest")] * 11),
    )
    told = hook(sidecar, writer.session)["hookSpecificOutput"]["additionalContext"]
    assert "Finish now" in told
    assert "says that it is done" in sidecar.entries("decision", tier=2)[0]["evidence"][-1]


def test_runaway_is_enforced_with_no_calibration_and_default_is_not(turnwatch, tmp_path, state):
    child = ("--", "sh", "-c", f"cat {append(tmp_path / 'run', Own()(*looping(20)))}; sleep 60")
    done = turnwatch("run", "--state", state, "--enforce", "--policy", "runaway", *child)
    assert (done.returncode, entries(state, "stop")[0]["by"]) == (143, "policy")
    refused = turnwatch("run", "--enforce", *child)
    assert (refused.returncode, "--policy runaway" in refused.stderr) == (64, True)


def test_runaway_has_the_thresholds_of_default():
    default, runaway = map(load_policy, ("default", "runaway"))
    assert (default.setup, default.tier1, default.tier2) == (
        runaway.setup,
        runaway.tier1,
        runaway.tier2,
    )
