"""Defines the events that every transcript format is turned into, and that the core reads."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

LOCAL = "~"  # the prefix of a response id that is unique only on one machine


class Origin(Struct, frozen=True, gc=False):
    """Says where an event comes from. All events of one record have the same origin."""

    line: int  # counted from 1; in a JSON document, the number of the record
    time: float | None = None  # Unix seconds, where the record has a timestamp
    agent: str = ""  # the subagent that it belongs to; empty for the root agent
    record: str = ""  # the record's id, only where it is unique in the world and survives a fork
    lane: str = ""  # where a file holds sessions side by side, the one that it belongs to
    provisional: bool = False  # it rests on a record that is missing, and may yet come


class Session(Struct, frozen=True):
    """Gives facts about the transcript as they become known. None leaves a fact as it was."""

    at: Origin
    id: str | None = None  # unique in the world, so it comes before the first prompt or turn
    cwd: str | None = None
    model: str | None = None
    interactive: bool | None = None  # a person is at the keyboard
    shared: bool | None = None  # its process serves other tasks too
    parent: str | None = None  # the session that started it, for a subagent with an id of its own
    missing: str | None = None  # a sentence: what its records leave out, and which setting adds it
    service: str | None = None  # the project's name, for a session that has no working folder
    provider: str | None = None  # who serves the model, as the agent names it
    title: str | None = None  # the name that the session was given


class Prompt(Struct, frozen=True):
    """A person's request starts a run. A scaffold's nudge or a notification is not a prompt."""

    at: Origin
    text: str


class Turn(Struct, frozen=True):
    """A model response begins. After an End it resumes the run; before any Prompt it starts one."""

    at: Origin
    # This id is the same in every file that repeats the response. It defaults to the record's id.
    response: str = ""


class Prose(Struct, frozen=True):
    at: Origin
    text: str
    reasoning: bool = False  # visible thinking: it can hold completion language, but no claims


CallKind = Literal[
    "shell",  # runs `command`
    "edit",  # changes the files in `writes` and `deletes`
    "read",  # reads, lists or searches files
    "fetch",  # contacts `urls`, or searches the web
    "delegate",  # starts a subagent, whose work may be in another transcript
    "wait",  # polls or feeds a job that an earlier call started
    "ask",  # asks a person, and waits for the answer
    "finish",  # declares the task done
    "inert",  # known to touch nothing: plans, to-do lists, thinking
    "unknown",  # any other tool, so opaque
]


class Call(Struct, frozen=True):
    at: Origin
    id: str  # pairs it with its results; made from its position where the format has none
    tool: str  # the name that the agent used
    kind: CallKind
    input: Mapping[str, Any]  # the arguments, as recorded
    command: str | None = None  # shell text, exactly when kind is "shell"
    verb: str = ""  # what a tool with several uses was asked to do: view, create, str_replace
    writes: tuple[str, ...] = ()
    deletes: tuple[str, ...] = ()
    urls: tuple[str, ...] = ()
    hidden: bool = False  # its arguments were not recorded


Status = Literal[
    "ok",
    "failed",  # also timed out or interrupted, when `exit_code` may be None
    "running",  # in the background: a later Result for the same call may settle it
    "refused",  # denied, rejected or blocked, so it never ran
    "unknown",  # the format does not say
]


class Result(Struct, frozen=True):
    """A call returned this. In a format that records no results, its status is "unknown"."""

    at: Origin
    call: str
    status: Status
    output: str = ""  # without the format's own wrapping, such as an "Exit code 1" header
    exit_code: int | None = None  # only where the format proves it
    hidden: bool = False  # its output was not recorded


class Usage(Struct, frozen=True):
    """Counts the tokens spent since the last Usage. No tokens and no cost means unrecorded."""

    at: Origin
    input_tokens: int  # including those read from a cache or written to one
    output_tokens: int  # including reasoning
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0  # the cache writes that are kept for an hour
    model: str = ""  # if it is not the one that the latest Session named
    is_sum: bool = False  # it adds up several responses, so it gives no single one's length
    cost: float | None = None  # the agent's own figure, in US dollars
    cost_covers_earlier: bool = False  # the cost covers all tokens since the last Usage with one
    provider: str = ""  # if it is not the one that the latest Session named
    options: tuple[str, ...] = ()  # what may change the price, such as "speed=fast"
    response: str = ""  # the id of the response that they belong to, if not the current turn
    is_secondhand: bool = False  # they are a subagent's, and may also be in its own file


class Probe(Struct, frozen=True):
    """Holds what a host with access to the model measured in the current turn."""

    at: Origin
    layers: tuple[float, ...] = ()  # each probed layer's chance of success
    score: float | None = None  # the probe's overall chance of success
    residual_change: float | None = None  # relative to the previous turn


class Waiting(Struct, frozen=True):
    """The run waits for a person, until its next turn or result."""

    at: Origin


Ending = Literal["finished", "budget", "error", "interrupted"]


class End(Struct, frozen=True):
    at: Origin
    reason: Ending
    presumed: bool = False  # the format marks no end, so a call in the same turn takes it back


class Skipped(Struct, frozen=True):
    """A record could not be read. A well-formed record of an unknown type does not count."""

    at: Origin
    reason: str
    is_reply: bool = False  # it plainly held a reply of the agent's
    plain_text: bool = False  # no part of a record: a banner, or a line of the agent's stderr
    too_large: bool = False  # it is past a limit, and may have held anything


class Gap(Struct, frozen=True):
    """Calls were made before this point whose records are not here."""

    at: Origin


class Rewind(Struct, frozen=True):
    """A late record changed this lane, so its events begin again. Only live reading sends it."""

    at: Origin


Event = (
    Session | Prompt | Turn | Prose | Call | Result | Usage | Probe | Waiting | End | Skipped
    | Gap | Rewind
)  # fmt: skip
