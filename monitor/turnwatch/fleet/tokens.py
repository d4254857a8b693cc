"""Finds or makes the collector's two tokens: the operator's, and the one that sidecars share."""

import os
from pathlib import Path
from typing import NamedTuple

from turnwatch.core.errors import UsageError
from turnwatch.store.store import clear_file_errors
from turnwatch.uplink.client import TOKEN_VARIABLE, kept_secret

OPERATOR_VARIABLE = "TURNWATCH_TOKEN"


class Token(NamedTuple):
    value: str
    file: Path | None  # None for the user's own token, which is never written down


def tokens(file: Path | None) -> tuple[Token, Token]:
    """Returns the operator's token and the sidecars'. New ones are kept beside SQLite's `file`."""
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
