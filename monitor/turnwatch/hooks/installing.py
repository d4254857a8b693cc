"""Adds our hooks to an agent's file of settings, or removes them, and says what was done."""

from collections.abc import Iterator
from pathlib import Path

from turnwatch.hooks import codex_trust
from turnwatch.hooks.settings import CODEX, Agent, load, save, set_hooks


def change_hooks(agent: Agent, path: Path, url: str | None) -> Iterator[str]:
    """Installs hooks that call `url`, or removes ours if it is None. Yields a line per step."""
    document = load(agent, path)
    before = document.text
    trusted = codex_trust.hashes(path, document) if agent is CODEX else {}
    set_hooks(agent, document, url)
    if document.text != before:
        save(path, document.text)
    elif not url:
        yield f"{agent.title}: there are no hooks of ours in {path}."
        return
    yield f"{agent.title}: the hooks are {'installed in' if url else 'removed from'} {path}."
    if agent is CODEX:
        done = codex_trust.trust(trusted, codex_trust.hashes(path, document))
        if url and done:
            yield f"Codex: they are marked as trusted in {agent.folder / 'config.toml'}."
        elif url:
            yield "Codex: one step is left. Start `codex`, type /hooks, and trust them."
