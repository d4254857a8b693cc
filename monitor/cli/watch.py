import signal
from pathlib import Path
from typing import Annotated

import anyio
import structlog
import typer

from monitor.alerts.receivers import configure
from monitor.cli import live_options as live
from monitor.cli import receiver_options as receivers
from monitor.cli.link import link_command, link_fields
from monitor.cli.logs import configure_logs
from monitor.cli.options import FormatName, KeyFile, State, new_app
from monitor.core.durations import parse_age
from monitor.core.errors import StoreError, UsageError
from monitor.core.sizes import parse_size
from monitor.processes.system import Process, forbidden
from monitor.sidecar.app import Sidecar, opened
from monitor.sidecar.service import Service
from monitor.sidecar.settings import Keep, Settings
from monitor.sidecar.targets import ByContainer, ByPid, Named
from monitor.tail.layout import usual_folders
from monitor.web.server import Site, listen_on, serving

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
    policy: live.Policies = None,
    state: State = None,
    listen: live.Listen = live.DEFAULT_ADDRESS,
    webhook: receivers.Webhooks = None,
    slack: receivers.Slack = None,
    alertmanager: receivers.Alertmanager = None,
    notify: receivers.Notify = None,
    receivers_file: receivers.ReceiversFile = None,
    enforce: live.Enforce = False,
    uncalibrated: live.Uncalibrated = False,
    format: FormatName = None,
    key: KeyFile = None,
    export: live.Export = None,
    collector: live.Collector = None,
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
    live.refuse_other_limits(taken=())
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
