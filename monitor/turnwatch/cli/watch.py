import signal
from pathlib import Path
from typing import Annotated

import anyio
import structlog
import typer

from turnwatch.alerts.receivers import configure
from turnwatch.cli import options
from turnwatch.cli.options import FormatName, KeyFile, State, new_app
from turnwatch.core.errors import StoreError, UsageError
from turnwatch.core.quantities import parse_age, parse_size
from turnwatch.enforce.targets import ByContainer, ByPid, Named
from turnwatch.hooks.settings import warn_of_broken_hooks
from turnwatch.logs import configure_logs, link_command, link_fields
from turnwatch.processes.system import Process, forbidden
from turnwatch.settings import Keep, Settings
from turnwatch.sidecar.app import Sidecar, opened
from turnwatch.sidecar.service import Service
from turnwatch.transcripts.layout import usual_folders
from turnwatch.web.server import Site, listen_on, serving

app = new_app()
log = structlog.get_logger()


@app.command()
def watch(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(help="Files or folders, now or later. Default: the agents' usual folders."),
    ] = None,
    pid: Annotated[
        int | None,
        typer.Option(
            envvar="TURNWATCH_PID", min=1, metavar="PID", help="The process that writes them."
        ),
    ] = None,
    container_user: Annotated[
        int | None,
        typer.Option(
            envvar="TURNWATCH_CONTAINER_USER",
            metavar="UID",
            min=1,
            help="In a pod that shares its processes: the agent is this user's container.",
        ),
    ] = None,
    policy: options.Policies = None,
    state: State = None,
    listen: options.Listen = options.DEFAULT_ADDRESS,
    webhook: options.Webhooks = None,
    slack: options.Slack = None,
    alertmanager: options.Alertmanager = None,
    notify: options.Notify = None,
    receivers_file: options.ReceiversFile = None,
    enforce: options.Enforce = False,
    uncalibrated: options.Uncalibrated = False,
    format: FormatName = None,
    key: KeyFile = None,
    export: options.Export = None,
    collector: options.Collector = None,
    keep: Annotated[
        str | None,
        typer.Option(
            envvar="TURNWATCH_KEEP",
            metavar="TIME",
            help="Prune runs, signals and ledger entries that are older, such as 90d.",
        ),
    ] = None,
    keep_size: Annotated[
        str | None,
        typer.Option(
            envvar="TURNWATCH_KEEP_SIZE",
            metavar="SIZE",
            help="Prune the oldest of them to hold the state folder to this, such as 2GB.",
        ),
    ] = None,
) -> None:
    """Follow live transcripts: measure them, escalate, and stop what the policy condemns."""
    options.refuse_other_limits(taken=())
    configure_logs()
    if pid and container_user:
        raise UsageError("--pid and --container-user each name the agent: give one of them")
    if pid and not paths:
        raise UsageError("--pid needs the PATH of that process's transcript")
    settings = Settings(
        role="watch",
        roots=[path.expanduser().absolute() for path in paths or usual_folders()],
        state=state,
        policies=policy or ["default"],
        receivers=configure(webhook, slack, alertmanager, notify, receivers_file),
        format=format,
        enforce=enforce,
        uncalibrated=uncalibrated,
        key_file=key,
        export=export,
        collector=collector,
        keep=Keep(
            parse_age(keep, "--keep") if keep else None,
            parse_size(keep_size, "--keep-size") if keep_size else None,
        ),
    )
    named = ByPid(_hold(pid)) if pid else ByContainer(container_user) if container_user else None
    warn_of_broken_hooks()
    anyio.run(_watch, settings, listen, named)


def _hold(pid: int) -> Process:
    try:
        if why := forbidden(pid):
            raise UsageError(f"--pid {pid} is never a target: {why}")
        return Process.hold(pid)
    except (ProcessLookupError, OverflowError):
        raise UsageError(f"--pid {pid}: there is no such process") from None


async def _watch(settings: Settings, address: str, named: Named | None) -> None:
    with (
        anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals,
        opened(settings) as parts,
        listen_on(address) as listener,
    ):
        site = Site(listener)
        sidecar = Sidecar(parts, site.url, named)
        async with serving(Service(sidecar), site), sidecar.running():
            for root in settings.roots:
                log.info("watching" if root.exists() else "watching, once it exists", path=root)
            log.info("ledger", state=parts.database.folder, public_key=parts.signer.public_key)
            source = link_command(parts.database.folder)
            log.info("ready", **link_fields(site.url, site.shown_token, source))
            await anext(signals)
            log.info("shutting down")
    if sidecar.export_failed:
        raise StoreError("the export failed; the state folder still holds it")
