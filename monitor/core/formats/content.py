"""Shapes that many formats share: timestamps, content blocks and calls awaiting results."""

from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

T = TypeVar("T")


def seconds(stamp: object) -> float | None:
    """Unix seconds from ISO 8601 text (UTC unless it says otherwise), seconds or milliseconds."""
    if isinstance(stamp, str):
        try:
            moment = datetime.fromisoformat(stamp)
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        except (ValueError, OverflowError):
            return None
    if isinstance(stamp, int | float) and not isinstance(stamp, bool) and 0 <= stamp < 1e14:
        return stamp / 1000 if stamp > 1e11 else float(stamp)
    return None


def text_of(content: Any) -> str:
    """The text of a message's content, which is a string, a list of blocks, or nothing."""
    if isinstance(content, str):
        return content
    if content is None:
        return ""
    if not isinstance(content, list):
        raise TypeError("its content is neither text nor blocks")
    texts = (block if isinstance(block, str) else block.get("text") for block in content)
    return "\n".join(text for text in texts if text)


def between(text: str, tag: str) -> str | None:
    """What the first <tag>…</tag> holds."""
    _, opened, rest = text.partition(f"<{tag}>")
    inside, closed, _ = rest.partition(f"</{tag}>")
    return inside if opened and closed else None


class Recent(dict[str, T], Generic[T]):
    """Forgets its oldest key when full, so that calls which never end cannot fill memory."""

    LIMIT = 4096

    def put(self, key: str, value: T) -> None:
        self[key] = value
        if len(self) > self.LIMIT:
            del self[next(iter(self))]
