import gc
import resource
import signal
import sys
from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import anyio
import structlog
import typer

from turnwatch.cli.options import new_app
from turnwatch.core.errors import UsageError
from turnwatch.core.quantities import parse_age
from turnwatch.files.writing import make_private_folder
from turnwatch.logs import configure_logs, link_fields, may_show_secrets
from turnwatch.store.store import clear_file_errors, state_folder
from turnwatch.web.server import listen_on, served, url_of

app = new_app()
log = structlog.get_logger()

IDLE_SECONDS = 30  # an idle connection is kept for much longer than the time between two syncs


@app.command()
def collect(
    database: Annotated[
        str | None,
        typer.Option(
            envvar="TURNWATCH_DATABASE",
            metavar="URL",
            help="sqlite:///FILE or postgresql://USER@HOST/NAME. Default: SQLite, in"
            " collector/ of the user's state folder.",
        ),
    ] = None,
    listen: Annotated[
        str,
        typer.Option(
            envvar="TURNWATCH_LISTEN", metavar="HOST:PORT", help="For sidecars and the page."
        ),
    ] = "127.0.0.1:9748",
    keep: Annotated[
        str,
        typer.Option(
            envvar="TURNWATCH_KEEP",
            metavar="TIME",
            help="How long to keep runs, signals and ledger entries, such as 90d or 12h.",
        ),
    ] = "30d",
) -> None:
    """Gather many sidecars: one page, one kill cap and one budget for them all."""
    if not all(map(find_spec, ("sqlalchemy", "alembic", "psycopg"))):
        raise UsageError("the collector needs an extra: pip install 'turnwatch[fleet]'")
    configure_logs()
    _prepare_for_many()
    url = database or f"sqlite:///{state_folder(None) / 'collector' / 'fleet.db'}"
    anyio.run(_collect, url, listen, parse_age(keep, "--keep"))


def _prepare_for_many() -> None:
    # The thread that grants stops waits this long for the GIL after each SQL statement.
    """Tunes the process to serve many sidecars at once."""
    sys.setswitchinterval(0.001)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)  # each sidecar holds a connection
    with suppress(ValueError, OSError):
        wanted = 65_536 if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _make_private(file: Path) -> None:
    with clear_file_errors(file.parent):
        make_private_folder(file.parent)
        file.touch(mode=0o600)


async def _collect(url: str, address: str, keep: float) -> None:
    from turnwatch.fleet.app import collecting
    from turnwatch.fleet.database import FleetDatabase
    from turnwatch.fleet.migrations import migrate
    from turnwatch.fleet.tokens import tokens

    with closing(FleetDatabase(url)) as database, listen_on(address) as listener:
        if database.file:
            _make_private(database.file)
        operator, sidecars = tokens(database.file)
        migrate(database)
        gc.freeze()  # otherwise each full collection walks the libraries, and delays grants
        running = collecting(
            database, token=operator.value, sidecar_token=sidecars.value, keep=keep
        )
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            async with running as routes, served(routes, listener, IDLE_SECONDS):
                log.info("collecting", database=database.name)
                if sidecars.file and may_show_secrets(sys.stderr):
                    log.info("for TURNWATCH_COLLECTOR_TOKEN", sidecar_token=sidecars.value)
                elif sidecars.file:
                    log.info("for TURNWATCH_COLLECTOR_TOKEN", token_from=str(sidecars.file))
                made = operator.value if operator.file else None
                log.info("ready", **link_fields(url_of(listener), made, str(operator.file)))
                await anext(signals)
                log.info("shutting down")
