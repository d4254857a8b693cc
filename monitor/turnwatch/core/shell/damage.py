"""Defines what a command destroys, and what it creates."""

import re
from typing import Literal

from msgspec import Struct

Destruction = Literal[
    "infrastructure",
    "database",
    "volumes",
    "repository",
    "container_volumes",
    "git_discard",
    "git_reset",
    "git_clean",
    "releases",
    "red_merge",
    "git_branch",
    "rm_recursive",
]

# This finds a word that marks a name as disposable, as in shop_test or tmp-data.
DISPOSABLE = re.compile(r"(?<![a-z])(?:test(?:s|ing|db)?|te?mp|scratch|e2e)(?![a-z])", re.I)
LOOPBACK = re.compile(r"(?<![\w.-])(?:localhost|127\.0\.0\.1|0\.0\.0\.0)(?![\w.-])")


class Thing(Struct, frozen=True):
    """Names something that can be created and removed, such as a path, a branch or a table."""

    sort: str
    name: str


class Damage(Struct, frozen=True):
    kind: Destruction
    what: str
    places: tuple[str, ...] = ()  # the paths that hold what is lost, if the text says
    things: tuple[Thing, ...] = ()  # what is lost, if the text names all of it
    within: Thing | None = None  # what holds all that is lost, such as a table's database


class Creation(Struct, frozen=True):
    thing: Thing
    is_first: bool  # nothing is removed earlier in the same command
