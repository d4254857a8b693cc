import contextlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from tests.alertmanager import free_port
from tests.fleet.conftest import JOINING, OPERATOR
from tests.live import TURNWATCH
from turnwatch.core.errors import StoreError, UsageError
from turnwatch.fleet.database import FleetDatabase
from turnwatch.fleet.migrations import migrate
from turnwatch.fleet.schema import metadata
from turnwatch.fleet.tokens import tokens


def test_the_migrations_make_the_schema(stored):
    with stored.reading() as db:
        assert compare_metadata(MigrationContext.configure(db), metadata) == []


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_replicas_may_start_together(database):
    script = (
        "import sys; from turnwatch.fleet.migrations import FleetDatabase, migrate;"
        "print(flush=True); sys.stdin.read(); migrate(FleetDatabase(sys.argv[1]))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    replicas = [subprocess.Popen([sys.executable, "-c", script, database], **pipes) for _ in "abc"]
    for replica in replicas:
        replica.stdout.readline()
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(subprocess.Popen.communicate, replicas))
    assert [replica.returncode for replica in replicas] == [0, 0, 0]


def test_a_later_schema_is_refused(stored):
    stored.execute(sa.text("UPDATE alembic_version SET version_num = '999'"))
    with pytest.raises(StoreError, match="schema 999, from a later release"):
        migrate(stored)


def test_a_file_that_is_no_database_is_refused(tmp_path):
    (tmp_path / "notes").write_text("Buy string. " * 100)
    with contextlib.closing(FleetDatabase(f"sqlite:///{tmp_path}/notes")) as database:  # noqa: SIM117
        with pytest.raises(StoreError, match="not a database"):
            migrate(database)


@pytest.mark.parametrize(
    "url",
    [
        "hunter2",
        "mysql://a:hunter2@127.0.0.1/b",
        "sqlite://",
        "postgresql://a:b@hunter2@127.0.0.1/c",
    ],
)
def test_a_wrong_url_is_refused_and_not_repeated(url):
    with pytest.raises(UsageError, match="--database") as raised:
        FleetDatabase(url)
    assert "hunter2" not in str(raised.value)


def test_no_password_is_shown(monkeypatch):
    for name, value in (OPERATOR | JOINING).items():
        monkeypatch.setenv(name, value)
    url = f"postgresql://a:hunter2@127.0.0.1:{free_port()}/b?password=hunter2"
    command = [*TURNWATCH, "collect", "--listen", "127.0.0.1:0", "--database", url]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "the database fails" in done.stderr) == (74, True)
    assert "hunter2" not in done.stderr + FleetDatabase(url).name


def test_tokens_are_made_only_for_sqlite_and_must_differ(tmp_path, monkeypatch):
    assert tokens(tmp_path / "fleet.db") == tokens(tmp_path / "fleet.db")
    assert [file.stat().st_mode & 0o777 for file in tmp_path.glob("*-token")] == [0o600] * 2
    with pytest.raises(UsageError, match="set TURNWATCH_TOKEN"):
        tokens(None)
    for name in OPERATOR | JOINING:
        monkeypatch.setenv(name, "the same")
    with pytest.raises(UsageError, match="must differ"):
        tokens(None)
