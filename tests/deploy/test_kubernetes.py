import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import kubernetes_validate
import psutil
import pytest
import yaml

from tests import needs
from tests.live import eventually, policy_file
from tests.transcripts import Own, looping
from turnwatch.files.policies import load_policy
from turnwatch.sidecar import app
from turnwatch.uplink import uplink


@pytest.fixture
def pod_spec(deploy):
    return yaml.safe_load((deploy / "kubernetes" / "job.yaml").read_text())["spec"]["template"][
        "spec"
    ]


def test_the_built_manifests_fit_the_schemas_and_each_other(deploy):
    built = yaml.safe_load_all(needs.succeeds("kubectl", "kustomize", deploy / "kubernetes"))
    by_kind = {each["kind"]: each for each in built}
    for kind in ("Job", "ConfigMap"):
        kubernetes_validate.validate(by_kind[kind], "1.33", strict=True)
    template, monitor = by_kind["Job"]["spec"]["template"], by_kind["PodMonitor"]["spec"]
    assert monitor["selector"]["matchLabels"] == template["metadata"]["labels"]
    (port,) = template["spec"]["initContainers"][0]["ports"]
    assert monitor["podMetricsEndpoints"][0]["port"] == port["name"]
    assert (by_kind["Job"]["spec"]["backoffLimit"], template["spec"]["restartPolicy"]) == (
        0,
        "Never",
    )
    assert load_policy(deploy / "kubernetes" / "policy.toml").tier2.rules
    assert "Deployment" not in by_kind
    assert "TURNWATCH_COLLECTOR" not in variables(template["spec"]["initContainers"][0])


def variables(container):
    return {each["name"]: each.get("value") or each["valueFrom"] for each in container["env"]}


@pytest.fixture(scope="module")
def fleet(deploy, tmp_path_factory):
    """What is built with the component turned on, by kind and name."""
    folder = shutil.copytree(deploy / "kubernetes", tmp_path_factory.mktemp("fleet") / "copy")
    path = folder / "kustomization.yaml"
    path.write_text(path.read_text().replace("# components:", "components:"))
    built = yaml.safe_load_all(needs.succeeds("kubectl", "kustomize", folder))
    return {(each["kind"], each["metadata"]["name"]): each for each in built}


def test_the_job_and_prometheus_find_the_collector(fleet):
    name = "turnwatch-collector"
    for key in (("Job", "agent"), ("Deployment", name), ("Service", name)):
        kubernetes_validate.validate(fleet[key], "1.33", strict=True)
    template = fleet["Deployment", name]["spec"]["template"]
    service, monitor = fleet["Service", name]["spec"], fleet["PodMonitor", name]["spec"]
    assert service["selector"] == monitor["selector"]["matchLabels"]
    assert service["selector"] == template["metadata"]["labels"]

    (collector,) = template["spec"]["containers"]
    (sidecar,) = fleet["Job", "agent"]["spec"]["template"]["spec"]["initContainers"]
    (port,), (served,) = collector["ports"], service["ports"]
    assert collector["image"] == sidecar["image"]
    assert collector["args"][-1].endswith(f":{port['containerPort']}")
    assert served["targetPort"] == monitor["podMetricsEndpoints"][0]["port"] == port["name"]
    assert variables(sidecar)["TURNWATCH_COLLECTOR"] == f"http://{name}:{served['port']}"
    assert name in variables(collector)["TURNWATCH_ALLOWED_HOSTS"].split()
    # /healthz fails with the database.
    assert [key for key in collector if "/healthz" in str(collector[key])] == ["readinessProbe"]


def test_a_pod_has_its_task_time_to_report_and_only_the_sidecars_token(fleet):
    template = fleet["Job", "agent"]["spec"]["template"]
    (sidecar,) = template["spec"]["initContainers"]
    source = variables(sidecar)["TURNWATCH_TASK"]["fieldRef"]["fieldPath"]
    assert template["metadata"]["annotations"][source.split("'")[1]]
    longest = 2 * app.DRAIN_SECONDS + uplink.FLUSH_SECONDS + app.FLUSH_SECONDS
    assert template["spec"]["terminationGracePeriodSeconds"] > longest

    deployment = fleet["Deployment", "turnwatch-collector"]
    theirs = variables(deployment["spec"]["template"]["spec"]["containers"][0])
    assert variables(sidecar)["TURNWATCH_COLLECTOR_TOKEN"] == theirs["TURNWATCH_COLLECTOR_TOKEN"]
    for name in ("TURNWATCH_TOKEN", "TURNWATCH_DATABASE"):
        assert repr(theirs[name]["secretKeyRef"]["name"]) not in repr(template)


@pytest.fixture
def pod(watch):
    """A process namespace of our own, and the command that starts a container's process in it."""
    needs.root()
    holder = [needs.program("unshare"), "--pid", "--fork", "--mount-proc", "--kill-child"]
    with subprocess.Popen(
        [*holder, "sh", "-c", "echo; exec sleep 300"], stdout=subprocess.PIPE
    ) as unshare:
        if not unshare.stdout.readline():
            needs.unmet("process namespaces cannot be made here")
        (pause,) = psutil.Process(unshare.pid).children()

        def enter(container):
            context = container["securityContext"]
            capabilities = "".join(
                f",+{name.lower()}" for name in context["capabilities"].get("add", [])
            )
            return [
                *("nsenter", f"--target={pause.pid}", "--pid", "--mount", needs.program("setpriv")),
                *(
                    f"--reuid={context['runAsUser']}",
                    f"--regid={context['runAsGroup']}",
                    "--clear-groups",
                ),
                *(f"--bounding-set=-all{capabilities}", "--inh-caps=-all", "--no-new-privs"),
            ]

        yield enter
        unshare.kill()


@pytest.fixture
def volume():
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        (Path(name) / "transcripts").mkdir()
        (Path(name) / "transcripts").chmod(0o777)
        yield Path(name)


@pytest.mark.parametrize(
    ("without", "expected"), [(None, "stopped"), ("KILL", "failed"), ("DAC_OVERRIDE", None)]
)
def test_two_users_with_the_least_privilege_that_stops_the_agent(
    pod, pod_spec, watch, volume, without, expected
):
    (ours,), (theirs,) = pod_spec["initContainers"], pod_spec["containers"]
    if without:
        ours["securityContext"]["capabilities"]["add"].remove(without)
    options = [
        volume / "transcripts",
        *ours["args"][2:],
        "--uncalibrated",
        "--policy",
        policy_file(volume),
    ]
    sidecar = watch(*options, state=volume / "state", prefix=pod(ours))
    pid, key = (volume / "state" / "watch.lock").read_text(), volume / "state" / "signing.key"
    assert key.exists()

    script = f"""
        cat {key} 2>/dev/null || echo no key
        cat /proc/{pid}/environ 2>/dev/null || echo no secrets
        test -d /proc/{pid} && ! kill -0 {pid} 2>/dev/null && echo no signal
        umask 077; printf %s {shlex.quote(Own()(*looping(20)))} > {volume}/transcripts/a.jsonl
        sleep 100"""
    agent = subprocess.Popen(
        [*pod(theirs), "sh", "-c", script], stdout=subprocess.PIPE, env={"PATH": os.defpath}
    )
    try:
        assert [agent.stdout.readline() for _ in range(3)] == [
            b"no key\n",
            b"no secrets\n",
            b"no signal\n",
        ]
        if expected:
            assert eventually(lambda: sidecar.entries("stop"))[0]["result"] == expected
        else:
            eventually(lambda: sidecar.metric("blind_transcripts") == 1)
        # nsenter stays behind as the parent, so it is its child that counts.
        living = [c for c in psutil.Process(agent.pid).children() if c.status() != "zombie"]
        assert bool(living) == (expected != "stopped")
    finally:
        agent.kill()
        agent.wait()
        agent.stdout.close()
