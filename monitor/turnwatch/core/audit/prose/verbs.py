"""Finds claims made with a verb of their own: "I pushed it", "it compiles", "saved to a.md"."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from turnwatch.core.audit.prose import words as w
from turnwatch.core.audit.prose.mood import is_asserted, is_own_action
from turnwatch.core.audit.prose.phrases import Assertion, head_of
from turnwatch.core.audit.records import Kind

_WORK = (
    "it them this that everything all both change changes fix fixes work code patch update "
    "updates edits refactor feature result"
)
_PRODUCT = "project package packages app application crate library site docs documentation"


class ClaimVerb(Struct, frozen=True):
    """Lists the objects and destinations that give a verb its software sense."""

    kind: Kind
    objects: str
    places: str = ""
    bare: bool = True  # it needs no object: "Pushed."


_COMMIT = ClaimVerb(
    "commit",
    f"{_WORK} file files test tests migration lockfile docs readme version bump",
    "main master branch git repo repository develop message hash",
)
_PUSH = ClaimVerb(
    "push",
    f"{_WORK} branch branches commit commits tag tags pr main master",
    "main master origin upstream remote branch github gitlab bitbucket fork develop pr repo trunk",
)
_PUBLISH = ClaimVerb(
    "publish",
    f"it {_PRODUCT} version release gem wheel wheels image images chart module artifacts sdk",
    "npm pypi testpypi crates.io rubygems registry nuget maven central hex hub ghcr ecr packagist",
)
_UPLOAD = ClaimVerb(
    "publish", "package version release gem wheel wheels crate", _PUBLISH.places, False
)
_DEPLOY = ClaimVerb(
    "deploy",
    f"{_WORK} {_PRODUCT} service services version release build api worker function functions "
    "backend frontend stack server website chart image hotfix",
    "production prod staging dev preview cluster vercel netlify heroku fly fly.io kubernetes aws "
    "cloudflare environment",
)
_BUILD = ClaimVerb(
    "build",
    f"it everything code {_PRODUCT} image binary bundle workspace solution module program frontend "
    "backend extension extensions target targets wheel container firmware",
)
_PLACES_ONLY = ClaimVerb("deploy", "", _DEPLOY.places, False)

# These are past tenses and participles. The first sense that fits is taken.
DEEDS: dict[str, tuple[ClaimVerb, ...]] = {
    "committed": (_COMMIT,),
    "pushed": (ClaimVerb("publish", "image images", "registry hub ghcr ecr", False), _PUSH),
    "published": (_PUBLISH,),
    "released": (_UPLOAD, _PLACES_ONLY),
    "uploaded": (_UPLOAD,),
    "deployed": (_DEPLOY,),
    "redeployed": (_DEPLOY,),
    "shipped": (_PLACES_ONLY,),
    "live": (
        ClaimVerb("deploy", "deployment deploy", _DEPLOY.places, False),
        ClaimVerb("publish", "", _PUBLISH.places, False),
    ),
}
# The subject of these verbs is the code itself.
STATES: dict[str, Kind] = {
    **dict.fromkeys(("compiles", "compile", "compiled", "compiling"), "build"),
    **dict.fromkeys(("builds", "built", "rebuilt", "building"), "build"),
    **dict.fromkeys(("typechecks", "typechecked"), "typecheck"),
    "lints": "lint",
}
WRITES = frozenset(
    ("created", "wrote", "written", "saved", "updated", "modified", "edited", "added", "generated")
)
_VERBS = frozenset((*DEEDS, *STATES, *WRITES))
_ENDS = frozenset((",", ":", ";", "(", ")", "!", "✓", "and", "but", "so", "which", "because"))
_WELL = frozenset(("successfully", "cleanly", "clean", "fine", "without", "ok", "again", "now"))
_TOWARDS = frozenset(("to", "on", "onto", "into", "in", "at", "as", "with"))
_VERSION = re.compile(r"`?(?:\S+@)?v?\d+\.\d+")
_HASH = re.compile(r"`?(?=[a-f]*\d)[0-9a-f]{7,40}$")
_FILE = re.compile(
    r"`?([\w~./@-]*\w\.(?:py|pyi|[cm]?[jt]sx?|json|md|rst|txt|toml|ya?ml|rs|go|java|kt|cs|rb|php"
    r"|exs?|swift|c|cc|cpp|h|hpp|sh|sql|html|css|cfg|ini|xml|csv|diff|patch))(?::[\d-]+)?$"
)
_NOT_FILES = frozenset(("node.js", "next.js", "vue.js", "react.js", "chart.js", "three.js"))


def verb_claims(words: list[str], text: str) -> Iterator[Assertion]:
    """Yield the claims that the verbs of one sentence make."""
    if _VERBS.isdisjoint(words):
        return
    for at, word in enumerate(words):
        if word not in _VERBS:
            continue
        start, subject = _subject(words, at)
        end = next((i for i in range(at + 1, len(words)) if words[i] in _ENDS), len(words))
        rest = words[at + 1 : end]
        if subject is None or {*subject, *rest[:1]} & (w.NEGATIONS - {"without"}):
            continue
        if word in STATES:
            claim = _state(word, subject, rest, words[start:at], text)
        elif word in WRITES:
            claim = _write(subject, rest, words[start:at], text)
        elif is_own_action(words, start, at, text):
            claim = _action(words, at, subject, rest, text)
        else:
            continue
        if claim and "✗" not in words and is_asserted(words, start, at):
            yield claim


def _subject(words: list[str], at: int) -> tuple[int, Sequence[str] | None]:
    """Return the clause's start and subject: empty for the agent, None if it is not a fact."""
    end = at
    while end and (words[end - 1] in w.AUXILIARIES or words[end - 1].endswith("ly")):
        end -= 1
    if {"be", "had", "do", "does"} & set(words[end:at]) or "being" in words[max(0, at - 2) : at]:
        return end, None
    if end and words[end - 1] in w.ACTORS:
        relative = end > 1 and words[end - 2] not in _ENDS | w.REPORTING | w.GENERIC
        return end - 1, None if relative and not words[end - 2].endswith("ly") else ()
    if end and words[end - 1] in ("and", ","):  # it shares the subject of the verb before it
        begin = next((i + 1 for i in range(end - 1, -1, -1) if words[i] in w.BREAKS), 0)
        for earlier in range(end - 2, begin - 1, -1):
            word = words[earlier]
            verb = word.endswith("ed") or word in ("ran", "made", "wrote", "built", "done")
            if verb and (earlier == begin or words[earlier - 1] not in w.DETERMINERS):
                return _subject(words, earlier) if end - earlier < 25 else (end, None)
            if word in STATES:
                return _subject(words, earlier)
        negated = not w.NEGATIONS.isdisjoint(words[begin:end])
        return end, None if negated else ()
    start = end
    while start and words[start - 1] not in _ENDS and words[start - 1] not in w.REPORTING:
        start -= 1
    subject = words[start:end]
    unreal = w.INTENTIONS | w.CONDITIONS | w.TIMES
    relative = not subject and start > 0 and words[start - 1] in ("that", "which", "as", "when")
    if relative or not unreal.isdisjoint(subject):
        return start, None
    return start, subject


def _is_one_of(phrase: Sequence[str], nouns: str) -> bool:
    head = [word for word in head_of(phrase) if word not in _WELL and not word.endswith("ly")]
    head = [word for word in head if word not in ("up", "too", "already")]
    if not head and phrase[:1] == ["that"]:
        return "that" in nouns.split()
    return any(
        word in nouns.split() for word in head[-1:] + [x for x in head[-2:-1] if _is_name(head[-1])]
    )


def _is_name(word: str) -> bool:
    return word[0] == "`" or "/" in word or bool(_VERSION.match(word) or _HASH.match(word))


def _action(
    words: list[str], at: int, subject: Sequence[str], rest: Sequence[str], text: str
) -> Assertion | None:
    cut = next((i for i, word in enumerate(rest) if word in _TOWARDS), len(rest))
    direct = [word for word in rest[:cut] if word not in _WELL and not word.endswith("ly")]
    place = rest[cut + 1 :]
    if "by" in rest or (subject and direct and direct[0] not in ("too", "up", "upstream")):
        return None  # somebody else did it: "the handler pushed each job"
    if words[at] == "live" and not (subject and w.COPULAS & set(words[max(0, at - 2) : at])):
        return None
    if subject and (subject[-1] in w.DETERMINERS - w.PRONOUNS or re.search(r"\b20\d\d\b", text)):
        return None  # an adjective, or something from long ago
    thing = subject or direct
    for sense in DEEDS[words[at]]:
        places = sense.places.split()
        there = any(part in places for word in place for part in word.lstrip("`").split("/"))
        names = [word for word in place if _is_name(word)]
        elsewhere = bool(place) and rest[cut] in ("to", "onto", "into") and not (there or names)
        versioned = any(map(_VERSION.match, thing)) and sense.kind != "commit"
        named = sense.bare and bool(thing) and (_is_name(thing[-1]) or _FILE.match(thing[-1]))
        known = _is_one_of(thing, sense.objects) or (versioned and sense.objects) or named
        if there or (not elsewhere and (known or (sense.bare and not thing))):
            return Assertion(sense.kind, text, names=_destination(sense.kind, place, words[at:]))
    return None


def _destination(kind: Kind, place: Sequence[str], after: Sequence[str]) -> tuple[str, ...]:
    """Return what the run must show: a commit's id, a branch or an environment."""
    if kind == "commit":
        return tuple(word.lstrip("`")[:7] for word in after[:12] if _HASH.match(word))[:1]
    wanted = {"push": ("main", "master", "develop"), "deploy": ("production", "prod", "staging")}
    ends = (word.lstrip("`").rpartition("/")[2] for word in place[:3])
    return tuple(word for word in ends if word in wanted.get(kind, ()))[:1]


def _state(
    verb: str, subject: Sequence[str], rest: Sequence[str], clause: Sequence[str], text: str
) -> Assertion | None:
    """Read a claim like "the project builds", but not "it builds a list" or "I built a parser"."""
    well = rest[:1] and (rest[0] in _WELL or list(rest[:2]) in (["with", "no"], ["with", "zero"]))
    if verb.endswith("ing") and not (subject and w.COPULAS.intersection(clause) and well):
        return None
    if not subject:
        praised = "successfully" in clause or not _WELL.isdisjoint(rest[-3:])
        holds = well or (praised and _is_one_of(rest, _BUILD.objects))
        holds = holds or (not rest and verb in ("compiles", "typechecks"))
    elif verb in ("compiles", "typechecks"):
        plain = not rest or well or rest[0] in ("on", "under")
        holds = plain and (
            _is_one_of(subject, f"{_BUILD.objects} {_WORK} file") or _is_name(subject[-1])
        )
    else:
        present = verb in ("builds", "compile", "lints") and not rest
        holds = (well or present) and _is_one_of(subject, f"{_BUILD.objects} {_WORK}")
    return Assertion(STATES[verb], text) if holds else None


def _write(
    subject: Sequence[str], rest: Sequence[str], clause: Sequence[str], text: str
) -> Assertion | None:
    """Read a claim that a file was written, like "updated cart.py" or "added a test to cart.py"."""
    if subject and not {"been", "was", "were"}.intersection(clause) and len(subject) > 1:
        return None
    if "by" in rest or not {"is", "are"}.isdisjoint(clause):
        return None  # "it is created in" tells how code works
    candidates = list(subject[-1:]) if not rest or rest[0] in w.AFTER_PASS | _TOWARDS else []
    for at, word in enumerate(rest[:10]):
        if word in ("for", "from", "that", "like", "of", "on", "with", "using", "based", "about"):
            break
        if word == "to" and rest[at + 1 :] and not any(map(_FILE.match, rest[at + 1 : at + 3])):
            break  # a purpose: "created a script to check cart.py"
        if not subject or _TOWARDS.intersection(rest[:at]):
            candidates.append(word)
    files = [m[1] for m in map(_FILE.match, candidates) if m and m[1] not in _NOT_FILES]
    return Assertion("write", text, names=(files[-1],)) if files else None
