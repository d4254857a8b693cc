import contextlib
import itertools

import pytest

from tests.fleet.postgres import Postgres
from tests.fleet.simulated import Stored
from tests.live import Server

OPERATOR = {"TURNWATCH_TOKEN": "the-token-of-the-operator"}
JOINING = {"TURNWATCH_COLLECTOR_TOKEN": "the-token-of-the-sidecars"}


@pytest.fixture(scope="session")
def postgres():
    with contextlib.closing(Postgres()) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    """Gives the URL of an empty database of each kind, or of the kinds named with `indirect`."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'fleet.db'}"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def collect(database):
    """Start a collector on that database. A fault that it logged as its own fails the test."""
    started = []

    def start(*arguments, **options):
        options["env"] = OPERATOR | JOINING | options.get("env", {})
        started.append(Server("collect", "--database", database, *arguments, **options))
        return started[-1]

    yield start
    for collector in started:
        collector.close()
    for collector in started:
        if collector.faults:
            pytest.fail(collector.faults)


@pytest.fixture
def pod(watch, tmp_path):
    """Start a sidecar that joins a collector. It watches its `.folder`, and has its own state."""
    numbers = itertools.count(1)

    def start(url, *arguments, name=None, env=None, **options):
        name = name or f"pod-{next(numbers)}"
        folder = tmp_path / name / "transcripts"
        folder.mkdir(parents=True, exist_ok=True)
        options |= {"state": tmp_path / name / "state"}
        options |= {"env": JOINING | {"TURNWATCH_POD": name} | (env or {})}
        sidecar = watch(folder, "--collector", url, *arguments, **options)
        sidecar.folder = folder
        return sidecar

    return start


@pytest.fixture
def stored(database):
    """Gives that database with its tables, and starts no collector."""
    with Stored.at(database) as opened:
        yield opened
