"""turnwatch is a runtime monitor for coding agents. `Task` is its Python client."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turnwatch.client import Task

__all__ = ["Task"]


def __getattr__(name: str) -> object:
    """On first use, so that the command does not load an HTTP client at every start."""
    if name != "Task":
        raise AttributeError(f"module 'turnwatch' has no attribute {name!r}")
    from turnwatch.client import Task

    return Task
