"""Brings a database to this release's schema. Each replica does so as it starts."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy.exc import DatabaseError

from turnwatch.core.errors import StoreError
from turnwatch.core.text import one_line
from turnwatch.fleet.database import FleetDatabase, lock
from turnwatch.fleet.migrations.summing_up import sum_up_runs


def migrate(database: FleetDatabase) -> None:
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    try:
        with database.writing() as connection:
            lock(connection, "migrations")
            found = MigrationContext.configure(connection).get_current_revision()
            if found and found not in known:
                raise StoreError(
                    f"{database.name} has schema {found}, from a later release of turnwatch"
                )
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
            if found == "1":
                sum_up_runs(connection)
    except DatabaseError as error:  # it is no database, another program's, or not ours to change
        raise StoreError(f"cannot set up {database.name}: {one_line(str(error.orig))}") from None
