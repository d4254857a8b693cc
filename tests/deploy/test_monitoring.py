import contextlib
import json
import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

import httpx
import pytest
import yaml

from tests import needs
from tests.alertmanager import free_port, running_alertmanager
from tests.fleet import conftest as fleet
from tests.live import ENFORCE, eventually, policy_file
from tests.receiver import RecordingReceiver
from tests.transcripts import Own, append, healthy, looping

database, collect, pod = fleet.database, fleet.collect, fleet.pod


def test_each_alert_has_a_passing_case_and_a_runbook_entry(deploy):
    folder = deploy / "prometheus"
    needs.succeeds("promtool", "check", "config", folder / "prometheus.yml")
    needs.succeeds("promtool", "test", "rules", folder / "rules_test.yml")
    needs.succeeds("amtool", "check-config", folder / "alertmanager.yml")
    (group,) = yaml.safe_load((folder / "rules.yml").read_text())["groups"]
    for name in (rule["alert"] for rule in group["rules"] if "alert" in rule):
        assert f"alertname: {name}\n" in (folder / "rules_test.yml").read_text()
        assert f"`{name}`" in (deploy.parent / "docs/reference/runbook.md").read_text()


def test_the_metrics_follow_the_conventions_and_are_documented(watch, folder, receiver, deploy):
    text = watch(folder, "--webhook", receiver.url).http.get("/metrics").text
    needs.succeeds("promtool", "check", "metrics", input=text)
    manual = (deploy.parent / "docs/reference/metrics.md").read_text()
    names = [line.split()[2] for line in text.splitlines() if line.startswith("# TYPE turnwatch_")]
    assert [name for name in names if f"`{name.removeprefix('turnwatch_')}" not in manual] == []


@contextlib.contextmanager
def running_prometheus(folder, deploy, target, alertmanager, collectors=()):
    """On the shipped configuration, with loopback addresses and a faster clock."""
    shipped = (deploy / "prometheus" / "prometheus.yml").read_text().replace("15s", "1s")
    config = shipped.replace("turnwatch:9747", target).replace("alertmanager:9093", alertmanager)
    config = config.replace("/etc/", f"{folder}/")
    append(folder / "turnwatch-collector.yml", json.dumps([{"targets": list(collectors)}]))
    shutil.copy(deploy / "prometheus" / "rules.yml", folder)
    address = f"127.0.0.1:{free_port()}"
    command = [
        needs.program("prometheus"),
        f"--config.file={append(folder / 'prometheus.yml', config)}",
        f"--storage.tsdb.path={folder / 'prometheus'}",
        f"--web.listen-address={address}",
    ]

    def query(expression):
        with contextlib.suppress(httpx.TransportError, ValueError):
            reply = httpx.get(f"http://{address}/api/v1/query", params={"query": expression})
            return [each for each in reply.json()["data"]["result"] if each["value"][1] != "NaN"]

    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield query
        finally:
            process.kill()


def test_a_wandering_agent_ends_as_a_notification_and_fills_every_panel(
    watch, agent, folder, tmp_path, deploy, receiver, turnwatch
):
    for n in range(60):
        append(tmp_path / "good" / f"{n}.jsonl", Own()(*healthy(5), *looping(8)))
    base = append(tmp_path / "base.toml", "version = 1\n[tier3]\nexempt_share = 1\n")
    turnwatch(
        "calibrate", "--good", tmp_path / "good", "--policy", base, "--out", tmp_path / "p.toml"
    )
    match = f'\n[match]\npaths = ["{folder}/exempt.jsonl"]\n'
    (tmp_path / "p.toml").write_text(
        (tmp_path / "p.toml").read_text().replace("\n[match]\n", match)
    )
    sidecar = watch(
        folder, "--policy", tmp_path / "p.toml", "--policy", "default", "--webhook", receiver.url
    )

    with (
        RecordingReceiver() as pager,
        running_alertmanager(tmp_path, forward_to=pager.url) as manager,
        running_prometheus(tmp_path, deploy, sidecar.url[7:], manager.url[7:]) as query,
    ):
        eventually(lambda: query("turnwatch_decisions_total"))
        append(folder / "exempt.jsonl", Own()(*healthy(3)))
        sidecar.has_read(3)
        sidecar.api(f"runs/{sidecar.runs()[0]['run']}/outcome", {"solved": True})
        wanderer, writer = agent(folder / "a.jsonl"), Own()
        eventually(lambda: wanderer.write(writer(*looping(1))) or pager.requests)
        assert pager.bodies[0]["commonLabels"]["alertname"] == "TurnwatchEscalation"

        for title, expression in panels(deploy):
            if not title.startswith("Collector"):
                eventually(partial(query, expression))


def panels(deploy):
    dashboard = json.loads((deploy / "grafana" / "dashboards" / "turnwatch.json").read_text())
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            yield panel["title"], target["expr"].replace("$__range", "6h")


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_one_kill_counts_as_one_from_two_collectors_and_its_sidecar(
    collect, pod, agent, tmp_path, deploy
):
    replicas = [collect().url[7:] for _ in range(2)]
    sidecar = pod(f"http://{replicas[0]}", *ENFORCE, "--policy", policy_file(tmp_path))
    nobody = f"127.0.0.1:{free_port()}"
    with running_prometheus(tmp_path, deploy, sidecar.url[7:], nobody, replicas) as query:

        def values(expression):
            return [float(each["value"][1]) for each in query(expression) or []]

        stops = '{__name__=~".*stops_total.*", result="stopped"}'
        eventually(lambda: values(stops) == [0] * 4)  # the three, and what is recorded
        eventually(lambda: query("instance:turnwatch_reporting:covered"))
        wanderer, writer = agent(sidecar.folder / "a.jsonl"), Own()
        eventually(lambda: wanderer.write(writer(*looping(1))) or not wanderer.alive)
        eventually(lambda: values(stops) == [1] * 4)

        (alert,) = eventually(lambda: query('ALERTS{alertname="TurnwatchKill"}'))
        assert alert["metric"]["job"] == "turnwatch-collector"
        shown = dict(panels(deploy))
        # `increase` stretches a short series to the edges of its steps.
        eventually(lambda: 1 <= values(shown["Stopped in range"])[0] < 1.5)
        assert values(shown["Sidecars"]) == values("max(turnwatch_fleet_grants_used)") == [1]
        for title, expression in panels(deploy):
            if title.startswith("Collector"):
                assert query(expression)


def test_the_dashboard_fits_grafanas_schema(deploy, tmp_path):
    if not (installed := os.environ.get("GRAFANA_SCHEMA")):
        needs.unmet("GRAFANA_SCHEMA names no folder with @grafana/schema and typescript")
    (tmp_path / "node_modules").symlink_to(Path(installed, "node_modules"))
    # JSON has strings where the schema has enums.
    prelude = (
        'import type { Dashboard } from "@grafana/schema";\n'
        "type Plain<T> = T extends string ? `${T}` : T extends (infer U)[] ? Plain<U>[]"
        " : T extends object ? { [K in keyof T]: Plain<T[K]> } : T;\n"
    )

    def faults(text):
        (tmp_path / "check.ts").write_text(f"{prelude}export const d: Plain<Dashboard> = {text};")
        command = (
            "node_modules/.bin/tsc --noEmit --strict --skipLibCheck --module preserve check.ts"
        )
        done = subprocess.run(command.split(), cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout

    text = (deploy / "grafana" / "dashboards" / "turnwatch.json").read_text()
    assert faults(text) == (0, "")
    assert "error" in faults(text.replace('"absolute"', '"approximate"'))[1]
