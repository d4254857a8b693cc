"""A real sidecar prunes, and then meets the same transcripts again."""

import shutil

from tests.browser import chromium
from tests.live import eventually, policy_file
from tests.scenes import HookTask
from tests.transcripts import Claude, Own, Say, Shell, append, looping
from turnwatch.ledger.verify import Trust, verify_store
from turnwatch.store.store import Store


def test_a_pruned_session_is_resumed_forked_and_moved(
    watch, folder, state, receiver, turnwatch, tmp_path
):
    options = [folder, "--webhook", receiver.url, "--policy", policy_file(tmp_path)]
    sidecar, writer = watch(*options, "--keep", "1s"), Claude()
    path = append(folder / "a.jsonl", writer(*looping(11), Say("All tests pass.")))
    sidecar.has_read(12)
    receiver.wait_for(1, timeout=40)  # so the run is saved, and its absence is from pruning
    eventually(lambda: not sidecar.runs())
    assert sidecar.api("overview").json()["pruned_until"]
    eventually(lambda: not sidecar.api("overview").json()["undelivered"])
    sidecar.stop()
    alerts = len(receiver.wait_for(1))
    assert "was pruned" in turnwatch("status", "--state", state).stderr
    assert "was pruned" in turnwatch("report", "--state", state).stdout

    shutil.copy(path, folder / "fork.jsonl")
    path = path.rename(folder / "moved.jsonl")
    sidecar = watch(*options)
    append(path, writer.prompt("Go on.") + writer(Shell("make new")))
    eventually(lambda: sidecar.entries("command") and not sidecar.metric("backlog_bytes"))
    sidecar.stop()
    assert [entry["command"] for entry in sidecar.entries("command")] == ["make new"]
    assert [sidecar.entries(kind) for kind in ("claim", "decision", "tamper")] == [[], [], []]
    assert len(receiver.wait_for(1)) == alerts
    assert verify_store(state, Trust()).intact


def test_a_request_that_would_swell_the_database_is_refused(watch, folder, state):
    sidecar = watch(folder)
    for records in (
        [{"type": "turn", "calls": [{"command": "ls", "exit_code": 0}] * 30_000}],
        [{"type": "prompt"}, {"type": "turn"}] * 5000,
    ):
        body = HookTask().body(Own()(*records))
        assert sidecar.http.post("/hook", json=body).status_code == 413
    assert HookTask().send(sidecar, Own(session="s" * 100_000)(Shell("ls")))["run"]
    eventually(lambda: sidecar.entries("command"))
    with Store(state, create=False) as store:
        assert [len(each.run.session) for each in store.runs.since(0, "watch")] == [300]


def test_a_run_that_goes_on_after_pruning_is_not_shown_as_clean(watch, folder, tmp_path):
    sidecar, writer = watch(folder, "--keep", "1s"), Own()
    path = append(folder / "a.jsonl", writer(*looping(1), Say("All tests pass."), {"type": "end"}))
    eventually(lambda: sidecar.metric("claims_total", verdict="contradicted"))
    eventually(lambda: not sidecar.runs())
    append(path, writer(Shell("ls")))
    eventually(sidecar.runs)
    with chromium(tmp_path / "profile") as browser:
        browser.get(sidecar.link)
        eventually(lambda: browser.find_element("id", "claims").text == "Unknown: pruned.")
        assert browser.find_element("id", "pruned").text.startswith("Pruned up to")
