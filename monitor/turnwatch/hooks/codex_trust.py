"""Marks our hooks as trusted in Codex's config.toml. Codex runs a hook only if it is."""

import hashlib
import json
import re
import tomllib
from pathlib import Path
from typing import Any

from turnwatch.core.errors import UsageError
from turnwatch.files.text import read_text
from turnwatch.hooks.json_edits import JsonText
from turnwatch.hooks.settings import CODEX, our_entries, save


def hashes(path: Path, document: JsonText) -> dict[str, str]:
    """Return the hashes of our hooks in this file, under the keys that Codex gives them."""
    found = {}
    for event, at, entry in our_entries(document):
        if len(entry.get("hooks", ())) == 1:
            name = re.sub(r"\B(?=[A-Z])", "_", event).lower()
            hook = {"event_name": name, "hooks": [entry["hooks"][0] | {"async": False}]}
            text = json.dumps(hook, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
            digest = hashlib.sha256(text.encode()).hexdigest()
            # Codex follows links in its folder's path only if CODEX_HOME names it.
            for folder in (path.parent.absolute(), path.parent.resolve()):
                found[f"{folder / path.name}:{name}:{at}:0"] = f"sha256:{digest}"
    return found


def trust(old: dict[str, str], new: dict[str, str]) -> bool:
    """Replace the old trust entries, unless that would change other settings. Say if it worked."""
    path, keys = CODEX.folder / "config.toml", old | new
    try:
        text = before = read_text(path) if path.exists() else ""
        for key in keys:
            table = rf'\n?^{re.escape(_header(key))}\ntrusted_hash = "[^"\n]*"$\n?'
            text = re.sub(table, "", text, flags=re.MULTILINE)
        for key, digest in new.items():
            text += f'\n{_header(key)}\ntrusted_hash = "{digest}"\n'
        if _all_but(keys, text) != _all_but(keys, before):
            return False
        if text != before:
            save(path, text)
    except (tomllib.TOMLDecodeError, UsageError):
        return False
    return True


def _header(key: str) -> str:
    return f"[hooks.state.{json.dumps(key, ensure_ascii=False)}]"


def _all_but(keys: dict[str, str], text: str) -> dict[str, Any]:
    config = tomllib.loads(text)
    hooks = config.setdefault("hooks", {})
    hooks["state"] = {key: kept for key, kept in hooks.get("state", {}).items() if key not in keys}
    return config
