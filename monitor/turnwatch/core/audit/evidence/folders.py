"""Tells a folder of code from one that holds builds, caches or scratch work, by its path."""

import re

# Nothing below one of these is the project's code.
_NEVER_CODE = re.compile(
    r"^(?:~|/(?:private/)?(?:tmp|var/(?:tmp|folders|cache|log))/)|(?:^|/)\.(?!\.?/)[^/]*/$"
    r"|(?:^|/)(?:\.(?:git|cache|venv|build|next|tox|gradle)|node_modules|__pycache__|site-packages"
    r"|dist|[^/]*\.egg-info)/"
)
# A name with one of these words is a by-product, except among the sources, as in `src/cache`.
_BY_PRODUCT = re.compile(
    r"(?<![a-z])(?:builds?|dist|target|out|outputs?|bin|obj|deps|vendor|pods|deriveddata|v?env"
    r"|caches?|cov|coverage|htmlcov|results?|reports?|logs?|artifacts|screenshots|docs?|site|data"
    r"|te?mp\w*(?<!late)(?<!lates)|scratch|repro|debug|demo|sandbox|bak|backups?"
    r"|checkout|clone|worktrees?)(?![a-z])"
)
_SOURCES = re.compile(r"(?:^|/)(?:src|sources|pkg|internal)/.*")


def is_by_product(path: str) -> bool:
    """Whether the path is one that tools fill, wherever in a project it stands."""
    return bool(_NEVER_CODE.search(f"{path[-300:]}/"))


def holds_code(folder: str) -> bool:
    """Whether a folder is likely to hold the project's code."""
    above_sources = _SOURCES.sub("", f"{folder[-300:].lower()}/")
    # The start of a long path says where the project is, and nothing about this folder.
    names = above_sources.rstrip("/").split("/")[-2:]
    return not is_by_product(folder) and not any(map(_BY_PRODUCT.search, names))
