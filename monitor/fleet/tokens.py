"""The collector's two tokens: the operator's, and the one that all sidecars share."""

import os
from pathlib import Path
from typing import NamedTuple

from monitor.core.errors import UsageError
from monitor.sidecar.uplink.client import TOKEN_VARIABLE, kept_secret
from monitor.store.store import clear_file_errors

OPERATOR_VARIABLE = "TURNWATCH_TOKEN"


class Token(NamedTuple):
    value: str
    file: Path | None  # where one that was made here is kept; the user's own is on no disk or log


def tokens(file: Path | None) -> tuple[Token, Token]:
    """The operator's and the sidecars'. `file` is SQLite's, beside which missing ones are kept."""
    operator = _token(OPERATOR_VARIABLE, file, "operator-token")
    sidecars = _token(TOKEN_VARIABLE, file, "sidecar-token")
    if operator.value == sidecars.value:
        raise UsageError(
            f"{OPERATOR_VARIABLE} and {TOKEN_VARIABLE} must differ, or any pod could give orders"
        )
    return operator, sidecars


def _token(variable: str, file: Path | None, suffix: str) -> Token:
    if given := os.environ.get(variable, "").strip():
        if not (given.isascii() and given.isprintable()):
            raise UsageError(f"{variable} must be printable ASCII, to fit in a header")
        return Token(given, None)
    if file is None:
        raise UsageError(f"with PostgreSQL, set {variable} to the same secret for every replica")
    path = file.with_name(f"{file.name}.{suffix}")
    with clear_file_errors(file.parent):
        if not (kept := kept_secret(path)):
            raise UsageError(f"{path} is empty: remove it, and a new token is made")
    return Token(kept, path)
