"""Faults that a user can mend. The command line prints the message and exits with the code."""


class TurnwatchError(Exception):
    exit_code = 1


class UsageError(TurnwatchError):
    """A wrong call, or a mistake in a policy, labels or receivers file."""

    exit_code = 64


class UnreadableError(TurnwatchError):
    """A file that cannot be read as a transcript."""

    exit_code = 3


class TooLargeError(UnreadableError):
    """A file or a record past a limit, which keeps it from using up memory or time."""


class StoreError(TurnwatchError):
    """The state folder is corrupt, full, read-only, in use, or from a later release."""

    exit_code = 74
