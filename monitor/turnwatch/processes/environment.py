"""Keeps turnwatch's own secrets out of the environment of the programs that it starts."""

import os

PREFIX = "TURNWATCH_"
# A receiver's address is a secret too: it is all that is needed to post to it.
_RECEIVERS = ("WEBHOOK", "SLACK", "ALERTMANAGER", "NOTIFY", "RECEIVER")
_CREDENTIALS = ("SECRET", "TOKEN", "KEY", "PASSWORD")


def environment_without_secrets() -> dict[str, str]:
    """Return our environment without turnwatch's own secrets. The agent's API keys stay."""
    return {name: value for name, value in os.environ.items() if not is_our_secret(name)}


def is_our_secret(name: str) -> bool:
    if not name.startswith(PREFIX):
        return False
    words = name.removeprefix(PREFIX).split("_")
    return words[0].removesuffix("S") in _RECEIVERS or any(word in _CREDENTIALS for word in words)
