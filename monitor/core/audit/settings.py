"""The policy file's [audit] table."""

import re
from typing import Literal

from msgspec import Struct

RunKind = Literal["test", "build", "lint", "typecheck", "commit", "push", "publish", "deploy"]


class RunnerSetting(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A command of the user's own. All but `kind` are regular expressions."""

    kind: RunKind
    command: str  # matched at the start of "program arg arg", once wrappers are peeled
    passed: str = ""  # its summary of a success
    failed: str = ""  # its summary of a failure
    empty: str = ""  # its summary of a run that did nothing

    def __post_init__(self) -> None:
        if not self.command.strip():
            raise ValueError("a runner's `command` is empty, so it would match every command")
        for key in ("command", "passed", "failed", "empty"):
            try:
                re.compile(getattr(self, key))
            except (re.error, OverflowError, RecursionError) as error:
                raise ValueError(f"a runner's `{key}` is no regular expression: {error}") from None


class AuditSettings(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    runners: tuple[RunnerSetting, ...] = ()  # tried before the built-in ones
    not_code: tuple[str, ...] = ()  # globs of more files whose edits leave a run fresh
