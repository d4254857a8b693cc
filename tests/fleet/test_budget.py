"""Each budget is tested once over a whole fleet of simulated sidecars."""

import itertools
import time

import httpx
import msgspec
import pytest

from tests.fleet.conftest import JOINING, OPERATOR
from tests.live import eventually
from turnwatch.core.fleet import SECRET_HEADER, SYNC_PATH, PolicyInUse, RunNews, Sync
from turnwatch.core.policy.coverage import over_budget
from turnwatch.core.records import Outcome
from turnwatch.core.run import Run
from turnwatch.core.text import digest
from turnwatch.ledger.appending import append, redacted
from turnwatch.store.runs import encode_state, state_from
from turnwatch.store.store import Store

ENOUGH = next(n for n in itertools.count(1) if over_budget(n, n, 0.05, 0.95))


class Pod:
    def __init__(self, collector, name, task=None, guarantee="first", basis="good"):
        self.name, self._url, self._revisions = name, collector.url, itertools.count(1)
        self._identity = {"host": "node", "pod": name, "task": task or name}
        self._policy = PolicyInUse(
            name="night", guarantee=guarantee, budget=0.05, confidence=0.95, basis=basis
        )

    def sync(self, **members):
        body = Sync(version=1, identity=self._identity, policies=[self._policy], **members)
        headers = {
            "authorization": f"Bearer {JOINING['TURNWATCH_COLLECTOR_TOKEN']}",
            SECRET_HEADER: digest(self.name) * 2,
        }
        reply = httpx.post(
            self._url + SYNC_PATH, content=msgspec.json.encode(body), headers=headers
        )
        return reply.raise_for_status().json()

    def tell(self, number=1, exempt=True, crossed=True, **facts):
        facts = {"ended": "finished", "path": f"/{self.name}/{number}", "format": "own"} | facts
        run = Run(id=digest(self.name, number), number=number, policy="night", turns=9, **facts)
        standing = {"exempt": exempt, "crossed": crossed, "calibration": self._policy.guarantee}
        state = encode_state(state_from(run=run, updated=time.time(), **standing))
        self.sync(runs=[RunNews(next(self._revisions), msgspec.Raw(state))])
        return self

    @property
    def disarmed(self):
        return self.sync().get("disarmed", {}).get("night")


def report(collector, solved=True, **names):
    ((kind, values),) = names.items()
    outcomes = [{kind: value, "solved": solved} for value in values]
    return collector.api("outcomes", {"outcomes": outcomes}).raise_for_status().json()


def outcomes(collector):
    return {run["path"]: run["solved"] for run in collector.runs()}


def test_one_run_pods_disarm_their_policy_together_until_it_is_calibrated_anew(collect):
    collector = collect()
    pods = [Pod(collector, f"p{n}").tell() for n in range(ENOUGH)]
    Pod(collector, "enforced").tell(exempt=False)
    Pod(collector, "failed").tell()
    Pod(collector, "other", guarantee="second").tell()
    pods[0].tell(2, subagent=True)
    report(collector, task=["failed"], solved=False)
    report(collector, task=["enforced", "other", *(pod.name for pod in pods[:-1])])
    assert pods[0].disarmed is None

    report(collector, task=[pods[-1].name])
    assert f"{ENOUGH} of {ENOUGH} good exempt runs" in pods[0].disarmed
    report(collector, task=[pod.name for pod in pods], solved=False)
    answer = collector.api("arm", {"policy": "night"}).json()
    assert not answer["changed"]
    assert Pod(collector, "late").disarmed == pods[0].disarmed is not None
    assert Pod(collector, "recalibrated", guarantee="second").disarmed is None


def test_outcomes_that_come_before_their_runs_count(collect):
    collector = collect()
    names = [f"p{n}" for n in range(ENOUGH)]
    assert report(collector, task=names) == {"runs": 0, "waiting": names}
    pods = [Pod(collector, name).tell() for name in names]
    assert eventually(lambda: pods[0].disarmed)


def test_a_budget_of_finished_runs_needs_no_outcomes(collect):
    collector = collect()
    pod = Pod(collector, "p", basis="finished").tell(100, ended="budget").tell(101, subagent=True)
    for number in range(ENOUGH):
        pod.tell(number)
    assert f"{ENOUGH} of {ENOUGH} finished" in eventually(lambda: pod.disarmed)


def test_a_task_means_its_latest_attempt_and_a_run_outranks_it(collect):
    collector = collect()
    Pod(collector, "monday", "t").tell()
    report(collector, task=["t"], solved=False)
    Pod(collector, "crashed", "t").tell()
    Pod(collector, "retry", "t").tell(1).tell(2).tell(3).tell(4, subagent=True)
    own = next(run["run"] for run in collector.runs() if run["path"] == "/retry/3")
    collector.api(f"runs/{own[:10]}/outcome", {"solved": False}).raise_for_status()
    report(collector, task=["t"])
    assert outcomes(collector) == {
        "/monday/1": False,
        "/crashed/1": None,
        "/retry/1": True,
        "/retry/2": True,
        "/retry/3": False,
        "/retry/4": None,
    }


def test_an_outcome_that_was_reported_to_a_sidecar_counts(collect, state):
    collector = collect()
    pod = Pod(collector, "p")
    with Store(state) as store:
        for number in range(ENOUGH):
            pod.tell(number)
            outcome = Outcome(run=digest("p", number), path="/p", solved=True, by="ci")
            with store.transaction():
                append(store, redacted(outcome))
        pod.sync(entries=[line.decode() for line in store.ledger.lines()])
    assert eventually(lambda: pod.disarmed)


def test_a_person_disarms_and_arms_a_policy(collect, turnwatch, monkeypatch):
    collector = collect()
    pod = Pod(collector, "p").tell()
    monkeypatch.setenv("TURNWATCH_TOKEN", OPERATOR["TURNWATCH_TOKEN"])
    monkeypatch.setenv("TURNWATCH_COLLECTOR", collector.url)
    wrong = turnwatch("disarm", "nihgt")
    assert wrong.returncode == 1
    assert "night" in wrong.stderr

    assert turnwatch("disarm", "night", "--by", "ops", "--reason", "new model").returncode == 0
    assert all(part in pod.disarmed for part in ("ops", "UTC", "new model"))
    assert not collector.api("disarm", {"policy": "night"}).json()["changed"]
    assert Pod(collector, "recalibrated", guarantee="second").disarmed == pod.disarmed
    assert turnwatch("arm", "night").returncode == 0
    assert pod.disarmed is None


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_bad_requests_change_nothing(collect):
    collector = collect()
    Pod(collector, "p").tell()
    for bad in ({"solved": True}, {"run": "xyz", "solved": True}, {"task": "a\0", "solved": True}):
        body = {"outcomes": [{"task": "p", "solved": True}, bad]}
        assert collector.api("outcomes", body).status_code == 400
    assert outcomes(collector) == {"/p/1": None}

    headers = {"authorization": f"Bearer {JOINING['TURNWATCH_COLLECTOR_TOKEN']}"}
    for path in ("outcomes", "disarm", "arm"):
        assert collector.http.post(f"/api/{path}", headers=headers).status_code in (401, 403)
    for path in ("signals", "records", "ledgers", "entries"):
        assert collector.http.get(f"/api/export/{path}", headers=headers).status_code in (401, 403)


def test_an_outcome_waits_for_its_run(collect):
    collector, run = collect(), digest("late", 1)
    assert report(collector, run=[run[:8]]) == {"runs": 0, "waiting": [run[:8]]}
    Pod(collector, "late").tell()
    eventually(lambda: collector.api("export/signals").json()["items"][0].get("solved"))


def test_a_disarming_outlives_the_runs_that_caused_it(collect):
    collector = collect()
    pods = [Pod(collector, f"pod-{n}").tell() for n in range(ENOUGH)]
    report(collector, task=[each.name for each in pods])
    why = eventually(lambda: pods[0].disarmed)
    forgetful = collect("--keep", "1s")
    eventually(lambda: not forgetful.runs())
    assert Pod(forgetful, "new").disarmed == why
