import os

import pytest

from tests.live import policy_file
from tests.transcripts import Own, Shell, append, looping, objects
from tests.web.states import a_run, many_runs, stored


@pytest.fixture
def sidecar(watch, folder, tmp_path):
    started = watch(folder, "--policy", policy_file(tmp_path))
    append(folder / "calm.jsonl", Own(cwd="calm")(*looping(6)))
    append(folder / "wild.jsonl", Own(cwd="wild")(*looping(12)))
    started.has_read(18)
    return started


def test_runs_come_worst_first_with_their_detail(sidecar):
    assert [run["folder"] for run in sidecar.runs()] == ["wild", "calm"]
    detail = sidecar.api(f"runs/{sidecar.runs()[0]['run']}").json()
    assert (len(detail["signals"]), len(detail["timeline"]), len(detail["scope"]["opaque"])) == (
        12,
    ) * 3
    assert [entry["tier"] for entry in detail["decisions"]] == [2]
    summary = sidecar.api("overview").json()["summary"]
    assert (summary["runs"], summary["wandered"], summary["wandered_tokens"]) == (2, 1, 12_000)


def test_the_page_and_its_api_need_the_token(sidecar):
    run, http = sidecar.runs()[0]["run"], sidecar.http
    assert [http.get(path).status_code for path in ("/metrics", "/healthz")] == [200, 200]
    for headers in ({}, {"authorization": "Bearer wrong"}, {"authorization": b"Bearer \xff"}):
        for path in ("/", "/api/runs", f"/api/runs/{run}", "/api/overview"):
            reply = http.get(path, headers=headers)
            assert reply.status_code == 401
            assert run not in reply.text
        assert http.post(f"/api/runs/{run}/spare", headers=headers).status_code == 401
    assert run not in http.get("/metrics").text
    assert http.get(sidecar.link).status_code == 200
    assert not sidecar.entries("order")


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example"},
        {"origin": "https://other.example"},
        {"origin": "null"},
        {"sec-fetch-site": "same-site"},
    ],
)
def test_other_sites_are_refused_even_with_the_token(sidecar, headers):
    headers = headers | {"authorization": f"Bearer {sidecar.token}"}
    for path in (f"/api/runs/{sidecar.runs()[0]['run']}/spare", "/hook"):
        assert sidecar.http.post(path, headers=headers, json={}).status_code == 403


def test_a_wrong_request_is_told_why(sidecar):
    run = sidecar.runs()[0]["run"]
    asked = [
        ("nobody/spare", {}),
        (f"{run}/extend", {"turns": 0}),
        (f"{run}/outcome", {}),
        (f"{run}/stop", {}),
    ]
    replies = [sidecar.api(f"runs/{path}", body) for path, body in asked]
    assert [reply.status_code for reply in replies] == [404, 400, 400, 409]
    assert "--enforce" in replies[-1].json()["error"]
    assert sidecar.http.post("/hook", content=b"{torn").status_code == 400


def test_a_supplied_token_is_on_no_disk_and_in_no_log(watch, folder, state):
    sidecar = watch(folder, env={"TURNWATCH_TOKEN": "s3cret-token"})
    sidecar.token = "s3cret-token"
    assert sidecar.runs() == []
    assert "s3cret" not in str(sidecar.logs)
    assert not [path for path in state.rglob("*.json") if "s3cret" in path.read_text()]


def test_no_run_is_left_out_and_a_bad_query_is_refused(watch, folder, state):
    stored(state, *many_runs(2500))
    sidecar = watch(folder)
    assert len(sidecar.runs()) == 2500
    overview = sidecar.api("overview?only=wandered&offset=240&limit=20").json()
    assert (overview["total"], len(overview["runs"])) == (250, 10)
    assert (overview["summary"]["runs"], overview["catching_up"]) == (2500, False)
    for query in ("only=id", "limit=0", "offset=-1", "offset=x", f"limit={10**30}"):
        assert sidecar.api(f"runs?{query}").status_code == 400


def test_the_share_counts_runs_without_tokens(watch, folder, state):
    stored(state, a_run(id="a", turns=30, paper_verdict=True), a_run(id="b", turns=10, tokens=99))
    summary = watch(folder).api("overview").json()["summary"]
    assert (summary["wandered_share"], summary["cost"], summary["unknown_cost"]) == (0.75, None, 2)


def test_an_expanded_command_holds_no_secret(watch, folder):
    sidecar, secret = watch(folder), "ghp_" + "a1B2" * 9
    append(folder / "a.jsonl", Own()(Shell("echo a\n" * 100 + f"login {secret}")))
    sidecar.has_read(1)
    reply = sidecar.api(f"runs/{sidecar.runs()[0]['run']}")
    assert "\nlogin " in reply.json()["timeline"][0]["whole"]
    assert secret not in reply.text


def test_status_says_the_same_from_a_folder_and_from_an_address(watch, turnwatch, folder, state):
    stored(state, *many_runs(40))
    sidecar = watch(folder)
    remote = ("status", "--url", sidecar.url)
    env = os.environ | {"TURNWATCH_TOKEN": sidecar.token}
    said = turnwatch(*remote, env=env).stdout
    assert said == turnwatch("status", "--state", state).stdout
    for words in ("finished, contradicted", "depot: Weigh parcel 1.", "$0.50", "10 more runs"):
        assert words in said
    assert "Cost: at least $16.00 (unknown for 8 runs)." in said
    assert len(objects(turnwatch(*remote, "--json", env=env).stdout)) == 40
    refused = turnwatch(*remote, env=env | {"TURNWATCH_TOKEN": "wrong"})
    assert refused.returncode
    assert "not the token" in refused.stderr
