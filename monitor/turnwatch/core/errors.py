"""Defines the errors that a user can fix, each with the exit code of the command line."""


class TurnwatchError(Exception):
    exit_code = 1


class UsageError(TurnwatchError):
    """A command was called wrongly, or a policy, labels or receivers file has a mistake."""

    exit_code = 64


class UnreadableError(TurnwatchError):
    """A file cannot be read as a transcript."""

    exit_code = 3


class TooLargeError(UnreadableError):
    """A file or a record exceeds a limit that protects memory and time."""


class StoreError(TurnwatchError):
    """The state folder is corrupt, full, read-only, in use, or from a later release."""

    exit_code = 74
