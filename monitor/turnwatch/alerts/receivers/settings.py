"""Builds receivers from options and a receivers file. No message here quotes an address."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from turnwatch.alerts.receivers.base import TIERS, TIMEOUT_SECONDS, Receiver
from turnwatch.core.errors import UsageError
from turnwatch.files.text import read_text
from turnwatch.processes.environment import is_our_secret

FILE_VERSION = 1
SECRET_VARIABLE = "TURNWATCH_WEBHOOK_SECRET"
NOTIFY_VARIABLE = "TURNWATCH_NOTIFY"

Kind = Literal["webhook", "slack", "alertmanager", "notify"]

_NAME = re.compile(r"\w[\w .-]{0,63}")
_ONLY_FOR = {
    "url": ("webhook", "slack", "alertmanager"),
    "url_env": ("webhook", "slack", "alertmanager"),
    "secret_env": ("webhook",),
    "command": ("notify",),
}


class ReceiverEntry(Struct, forbid_unknown_fields=True):
    name: str
    kind: Kind
    tiers: Annotated[tuple[Literal[2, 3], ...], Meta(min_length=1)] = (2, 3)
    timeout: Annotated[float, Meta(gt=0, le=300)] = TIMEOUT_SECONDS
    url: str | None = None
    url_env: str | None = None
    secret_env: str | None = None
    command: list[str] | str | None = None


class ReceiversFile(Struct, forbid_unknown_fields=True):
    version: int
    receiver: list[ReceiverEntry] = []


def configure(
    webhooks: Sequence[str] | None = None,
    slack: Sequence[str] | None = None,
    alertmanager: Sequence[str] | None = None,
    notify: Sequence[str] | None = None,
    file: Path | None = None,
) -> list[Receiver]:
    """Return every receiver that the user asked for, or raise a UsageError for a mistake."""
    # Typer would split this variable at spaces, so it is read here.
    if not notify and (command := os.environ.get(NOTIFY_VARIABLE, "").strip()):
        notify = [command]
    entries = [
        *(_from_file(file) if file else ()),
        *_from_option("webhook", webhooks),
        *_from_option("slack", slack),
        *_from_option("alertmanager", alertmanager),
        *_from_option("notify", notify),
    ]
    receivers: list[Receiver] = []
    for where, entry in entries:
        try:
            receivers.append(_distinct(_build(entry), receivers))
        except UsageError as error:
            raise UsageError(f"{where}: {error}") from None
    return receivers


def _from_option(kind: Kind, values: Sequence[str] | None) -> Iterator[tuple[str, ReceiverEntry]]:
    for number, value in enumerate(dict.fromkeys(values or ()), 1):
        name, where = str(kind), f"--{kind}"
        if number > 1:
            name, where = f"{name}-{number}", f"{where} number {number}"
        if kind == "notify":
            yield where, ReceiverEntry(name, kind, TIERS, command=value)
        else:
            yield where, ReceiverEntry(name, kind, TIERS, url=value)


def _from_file(path: Path) -> Iterator[tuple[str, ReceiverEntry]]:
    from turnwatch.files.policies import decode_toml

    path = path.expanduser()
    for index, entry in enumerate(
        decode_toml(read_text(path), ReceiversFile, path, FILE_VERSION).receiver
    ):
        yield f"{path}: receiver[{index}]", entry


def _build(entry: ReceiverEntry) -> Receiver:
    if not _NAME.fullmatch(entry.name):
        raise UsageError("name: use up to 64 letters, digits, spaces, dots and dashes")
    for key, kinds in _ONLY_FOR.items():
        if getattr(entry, key) is not None and entry.kind not in kinds:
            raise UsageError(f"{key}: a receiver of kind {entry.kind} has none")
    # Each kind is imported on demand, since httpx is slow to load.
    match entry.kind:
        case "webhook":
            from turnwatch.alerts.receivers.webhook import Webhook

            return Webhook(entry.name, _url(entry), entry.tiers, entry.timeout, _secret(entry))
        case "slack":
            from turnwatch.alerts.receivers.slack import Slack

            return Slack(entry.name, _url(entry), entry.tiers, entry.timeout)
        case "alertmanager":
            from turnwatch.alerts.receivers.alertmanager import Alertmanager

            return Alertmanager(entry.name, _url(entry), entry.tiers, entry.timeout)
        case "notify":
            from turnwatch.alerts.receivers.command import CommandReceiver

            return CommandReceiver(entry.name, _argv(entry), entry.tiers, entry.timeout)


def _distinct(receiver: Receiver, others: Sequence[Receiver]) -> Receiver:
    for other in others:
        if other.name == receiver.name:
            raise UsageError(f"the name {other.name!r} is taken")
        if other.key == receiver.key:
            raise UsageError(f"it has the same address as {other.name!r}")
    return receiver


def _url(entry: ReceiverEntry) -> str:
    if entry.url is not None and entry.url_env is None:
        return entry.url
    if entry.url is None and entry.url_env is not None:
        return _variable("url_env", entry.url_env)
    raise UsageError("give either url or url_env")


def _secret(entry: ReceiverEntry) -> str:
    if entry.secret_env is None:
        return os.environ.get(SECRET_VARIABLE, "")
    return _variable("secret_env", entry.secret_env)


def _variable(key: str, name: str) -> str:
    if not (name.isidentifier() and is_our_secret(name)):
        raise UsageError(
            f"{key}: name a variable that starts with TURNWATCH_RECEIVER_, which agents do not get"
        )
    if not (value := os.environ.get(name, "").strip()):
        raise UsageError(f"{key}: {name} is not set")
    return value


def _argv(entry: ReceiverEntry) -> list[str]:
    if not isinstance(entry.command, str):
        return entry.command or []
    try:
        return shlex.split(entry.command)
    except ValueError as error:
        raise UsageError(f"the command cannot be split into words: {error}") from None
