"""On macOS, a commit reaches the disk only with `fullfsync`. Elsewhere it is a flag to read."""

from contextlib import closing

from turnwatch.fleet.database import FleetDatabase
from turnwatch.store.store import Store


def test_the_state_folder_is_synced_in_full(state):
    with Store(state) as store:
        assert store.db.execute("PRAGMA fullfsync").fetchone()[0] == 1


def test_a_collectors_sqlite_is_synced_in_full(tmp_path):
    with (
        closing(FleetDatabase(f"sqlite:///{tmp_path}/a.db")) as database,
        database.engine.connect() as db,
    ):
        assert db.exec_driver_sql("PRAGMA fullfsync").scalar() == 1
