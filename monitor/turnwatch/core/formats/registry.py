"""Lists every known format. Detection tries them in this order, so the most general are last."""

from turnwatch.core.errors import UsageError
from turnwatch.core.formats import otlp
from turnwatch.core.formats.base import Format
from turnwatch.core.formats.readers import (
    atif,
    claude,
    codex,
    codex_exec,
    copilot,
    cursor,
    gemini,
    messages,
    mini_swe,
    native,
    opencode,
    openhands,
    swe_agent,
)

FORMATS: dict[str, Format] = {
    format.name: format
    for format in (
        native.FORMAT,
        otlp.FORMAT,
        cursor.STREAM,
        claude.SESSION,
        claude.STREAM,
        codex.FORMAT,
        codex_exec.FORMAT,
        copilot.FORMAT,
        cursor.SESSION,
        gemini.SESSION,
        gemini.STREAM,
        opencode.STORE,
        opencode.STREAM,
        atif.FORMAT,
        openhands.V0,
        openhands.SDK,
        swe_agent.FORMAT,
        mini_swe.FORMAT,
        messages.ANTHROPIC,
        messages.OPENAI,
    )
}


def named(name: str | None) -> Format | None:
    """Return the format that a user asked for, if any."""
    if name is not None and name not in FORMATS:
        raise UsageError(f"unknown format {name!r}: choose from {', '.join(sorted(FORMATS))}")
    return None if name is None else FORMATS[name]


def session_format(printed: Format) -> Format | None:
    """Return the format of an agent's own files, if they say more than what it prints."""
    kept = (each for each in FORMATS.values() if each.folders and each.has_results)
    return next((each for each in kept if set(each.programs) & set(printed.programs)), None)
