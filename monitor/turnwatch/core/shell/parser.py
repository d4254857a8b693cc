"""Parses a command line into its steps and the flow that joins them."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from turnwatch.core.shell import grammar, lexer
from turnwatch.core.shell.flow import (
    NOTHING,
    Chain,
    Choice,
    Enclosed,
    Flow,
    If,
    Loop,
    Piped,
    Shell,
    Single,
    in_turn,
)
from turnwatch.core.shell.grammar import Node
from turnwatch.core.shell.lexer import Redirection, Token, Word
from turnwatch.core.shell.limits import MAX_TOKENS, WorkLimit, cached, text_bytes
from turnwatch.core.shell.model import (
    ForLoop,
    ParseError,
    Redirect,
    Script,
    Step,
    Unresolved,
    locate,
)
from turnwatch.core.shell.wrappers import ASSIGNMENT, assignment, in_this_shell, step_of

MAX_LENGTH = 2_000_000
MAX_STEPS = 1000
MAX_DEPTH = 60
MAX_REDIRECTS = 32  # of the groups around a step
MAX_SHELLS = 4  # each reads its text again, substitutions included

SHELLS = {"bash", "sh", "zsh", "dash", "ksh", "ash"}
_SHELL_OPTION = re.compile(r"-[ceuxlvs]*+o?|--(?:login|norc|noprofile|posix)")
_UNKNOWN_DIRECTORY = Unresolved("$PWD")


class _Function(Struct, frozen=True):
    body: Flow
    moves: bool  # it changes the directory
    depth: int  # how much nesting a call to it adds


def parse(command: str) -> Script:
    """Read shell text. It never raises: what cannot be read becomes `Script.problem`."""
    return _cached(command)


def _parse(command: str) -> Script:
    if len(command) > MAX_LENGTH:
        return Script((), "too long")
    if step := _plain(command):
        return Script((step,), None, Single(0))
    builder = _Builder()
    try:
        flow = builder.text(command)
    except ParseError as error:
        return Script(tuple(builder.steps), str(error), None, tuple(builder.loops))
    problem = builder.problem or ("words too long" if builder.budget.cut_words else None)
    return Script(tuple(builder.steps), problem, None if problem else flow, tuple(builder.loops))


def _plain(command: str) -> Step | None:
    """Parse a command that is one program with plain words, which needs no grammar."""
    words = lexer.plain_words(command)
    if not words or words[0] in grammar.RESERVED or words[0] == "time" or "=" in words[0]:
        return None
    step = step_of(words, "")
    return None if step.program in SHELLS or step.program == "eval" else step


def _size(command: str, script: Script) -> int:
    texts = [command]
    for step in script.steps:
        texts += step.program, step.path, step.directory, step.stdin or ""
        texts += step.args + step.inputs + step.wrappers
        for pair in step.env:
            texts += pair
        for redirect in step.redirects:
            texts.append(redirect.target)
    for loop in script.loops:
        texts += loop.variable, *loop.values
    # The flow has parts without steps, such as $(), but only a few for each character.
    return text_bytes(*texts) + 50 * min(len(command), 2 * MAX_TOKENS)


_cached = cached(_parse, _size, entries=256)


class _Builder:
    """Walks the trees in order of execution, keeping what the shell would keep."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.loops: list[ForLoop] = []
        self.problem: str | None = None
        self.budget = WorkLimit()
        self.directory = ""
        self.redirects: tuple[Redirect, ...] = ()
        # This is replaced, never changed, so a subshell can restore it. None marks a doubtful one.
        self.functions: dict[str, _Function | None] = {}
        self.depth = self.deepest = self.shells = self.inlined_length = 0

    def text(self, text: str) -> Flow:
        tokens, problem = lexer.scan(text, self.budget)
        self.problem = self.problem or problem
        return self._tokens(tokens)

    def _tokens(self, tokens: list[Token]) -> Flow:
        try:
            tree = grammar.tree(tokens)
        except ParseError as error:
            self.problem = self.problem or str(error)
            tree = grammar.guess(tokens)
        return self._flow(tree)

    def _flow(self, node: Node) -> Flow:
        self.depth += 1
        if self.depth > self.deepest:
            self._reach(self.depth)
        flow = _CONSTRUCTS[type(node)](self, node)
        self.depth -= 1
        return flow

    def _reach(self, depth: int) -> None:
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise ParseError("nested too deeply")

    def _series(self, node: grammar.Series) -> Flow:
        return in_turn(*map(self._flow, node.parts))

    def _and_or(self, node: grammar.AndOr) -> Flow:
        links: list[tuple[str, Flow]] = []
        for operator, part in node.links:
            before, functions = self.directory, self.functions
            links.append((operator, self._flow(part)))
            if operator != ";":
                self._doubt_functions_since(functions)
            if operator == "||" and self.directory != before:
                self.directory = _UNKNOWN_DIRECTORY
        return Chain(tuple(links))

    def _piped(self, node: grammar.PipedCommands) -> Flow:
        return Piped(tuple(map(self._in_subshell, node.parts)))

    def _marked(self, node: grammar.Marked) -> Flow:
        build = self._flow if node.kind == "negated" else self._in_subshell
        return Enclosed(node.kind, build(node.body))

    def _redirected(self, node: grammar.Redirected) -> Flow:
        redirects = node.redirects
        opening = self._substitutions([r.word for r in redirects])
        outer, first = self.redirects, len(self.steps)
        self.redirects += self._outputs(redirects)
        if len(self.redirects) > MAX_REDIRECTS:
            raise ParseError("too many redirects")
        flow = self._flow(node.body)
        self.redirects = outer
        self.budget.spend_tokens(len(redirects) * (len(self.steps) - first))  # each step has them
        if inputs := _inputs(redirects):
            self.steps[first:] = [replace(s, inputs=s.inputs or inputs) for s in self.steps[first:]]
        opens = any(not _copies(r) and r.word.text != "/dev/null" for r in redirects)
        return in_turn(*opening, Enclosed("redirected", flow) if opens else flow)

    def _if(self, node: grammar.Branches) -> Flow:
        arms = tuple(
            (self._flow(condition), self._in_branch(body)) for condition, body in node.arms
        )
        return If(arms, self._in_branch(node.otherwise))

    def _while(self, node: grammar.While) -> Flow:
        return Loop(node.keyword, self._flow(node.condition), self._in_branch(node.body))

    def _for(self, node: grammar.For) -> Flow:
        values = self._substitutions([node.variable, *node.values])
        listed = tuple(word.text for word in node.values) if node.keyword == "for" else ()
        first, body = len(self.steps), self._in_branch(node.body)
        self.loops.append(ForLoop(node.variable.text, listed, range(first, len(self.steps))))
        return in_turn(*values, Loop(node.keyword, None, body, str in map(type, listed)))

    def _case(self, node: grammar.Case) -> Flow:
        values = self._substitutions(node.words)
        arms = [self._in_branch(arm) for arm in node.arms]
        if node.falls_through:
            flow = in_turn(NOTHING, *(Enclosed("optional", arm) for arm in arms))
        else:
            flow = Choice((*arms, NOTHING))
        return in_turn(*(Enclosed("optional", value) for value in values), flow)

    def _function(self, node: grammar.Function) -> Flow:
        before, deepest, self.deepest = self.directory, self.deepest, self.depth
        functions = self.functions
        body = Enclosed("function", self._flow(node.body))
        self._doubt_functions_since(functions)
        moves, depth = self.directory != before, self.deepest - self.depth
        self._define({node.name: _Function(body, moves, depth)})
        self.directory, self.deepest = before, max(deepest, self.deepest)
        return NOTHING

    def _command(self, node: grammar.Command) -> Flow:
        words, redirects = node.words, node.redirects
        substitutions = self._substitutions(words + [r.word for r in redirects])
        texts, count = self.budget.fit([word.text for word in words]), 0
        while count < len(words) and ASSIGNMENT.match(words[count].raw):
            count += 1
        if words and words[0].raw.startswith("(("):
            texts.insert(0, "((")
        step = step_of(texts[count:], self.directory)
        self.budget.spend_on_paths(len(words) + len(redirects), [step.directory, *texts])
        if count or redirects or self.redirects:
            fed = [r for r in redirects if r.raw.lstrip("0").startswith("<")]
            step = replace(
                step,
                env=(*map(assignment, texts[:count]), *step.env),
                stdin=fed[-1].word.text if fed and "<<" in fed[-1].raw else None,
                redirects=self.redirects + self._outputs(redirects),
                inputs=_inputs(redirects),
            )
        index = len(self.steps)
        if index >= MAX_STEPS:
            raise ParseError("too many commands")
        self.steps.append(step)
        body = self._inline(step)
        if body is not None:
            self.steps[index] = replace(step, inlined=True)
        elif step.program in ("cd", "pushd", "popd") and in_this_shell(step):
            self.directory = _destination(step)
        elif step.program == "unset":
            self._define({name: None for name in step.args if name in self.functions})
        return Single(index, substitutions, body)

    def _inline(self, step: Step) -> Flow | None:
        if step.path in self.functions and not step.wrappers:
            if (function := self.functions[step.path]) is None:
                self.problem = self.problem or "a function that may not be defined"
                return None
            self._reach(self.depth + function.depth)
            self.directory = _UNKNOWN_DIRECTORY if function.moves else self.directory
            return function.body
        if step.program == "eval" and in_this_shell(step) and not step.unresolved:
            return self._reread(" ".join(step.args))
        if step.program not in SHELLS or (invocation := _invocation(step)) is None:
            return None
        text, errexit, pipefail = invocation
        outer = self.directory, self.functions
        self.directory, self.functions = step.directory, {}
        flow = self._reread(text)
        self.directory, self.functions = outer
        if step.program in ("sh", "dash") and "pipefail" in text:
            flow = Enclosed("redirected", flow)  # it may lack the option, and stop at once
        return Shell(flow, errexit, pipefail)

    def _reread(self, text: str) -> Flow:
        self.shells += 1
        self.inlined_length += len(text)
        if self.shells > MAX_SHELLS or self.inlined_length > MAX_LENGTH:
            raise ParseError("nested too deeply")
        flow = self.text(text)
        self.shells -= 1
        return flow

    def _substitutions(self, words: Sequence[Word]) -> tuple[Flow, ...]:
        flows: list[Flow] = []
        for word in words:
            for found in word.substitutions:
                before, self.depth = (self.directory, self.functions), self.depth + 1
                flow = Enclosed(found.kind, self._tokens(found.tokens))
                (self.directory, self.functions), self.depth = before, self.depth - 1
                flows.append(Enclosed("optional", flow) if found.optional else flow)
        return tuple(flows)

    def _outputs(self, redirects: list[Redirection]) -> tuple[Redirect, ...]:
        return tuple(
            Redirect(r.raw, locate(self.directory, r.word.text))
            for r in redirects
            if ">" in r.raw and not _copies(r)
        )

    def _in_subshell(self, node: Node) -> Flow:
        """Read a node in a subshell, whose `cd` and functions end with it."""
        before = self.directory, self.functions
        flow = self._flow(node)
        self.directory, self.functions = before
        return flow

    def _in_branch(self, node: Node) -> Flow:
        """Read a node that may not run, so that a `cd` in it leaves the directory unknown."""
        before, functions = self.directory, self.functions
        flow = self._flow(node)
        self.directory = before if self.directory == before else _UNKNOWN_DIRECTORY
        self._doubt_functions_since(functions)
        return flow

    def _define(self, functions: dict[str, _Function | None]) -> None:
        self.functions = self.functions | functions

    def _doubt_functions_since(self, before: dict[str, _Function | None]) -> None:
        if (now := self.functions) is not before:
            self._define({name: None for name in now if now[name] is not before.get(name)})


_CONSTRUCTS: dict[type[Node], Callable[[_Builder, Any], Flow]] = {
    grammar.Command: _Builder._command,
    grammar.Series: _Builder._series,
    grammar.AndOr: _Builder._and_or,
    grammar.PipedCommands: _Builder._piped,
    grammar.Marked: _Builder._marked,
    grammar.Redirected: _Builder._redirected,
    grammar.Branches: _Builder._if,
    grammar.While: _Builder._while,
    grammar.For: _Builder._for,
    grammar.Case: _Builder._case,
    grammar.Function: _Builder._function,
}


def _copies(redirect: Redirection) -> bool:
    """Whether it joins streams, like 2>&1 and > >(tee log), and opens no file."""
    if redirect.word.raw.startswith((">(", "<(")):
        return True
    return redirect.raw.endswith("&") and bool(re.fullmatch(r"\d*-?", redirect.word.text))


def _inputs(redirects: list[Redirection]) -> tuple[str, ...]:
    return tuple(r.word.text for r in redirects if r.raw.lstrip("0123456789") == "<")


def _destination(step: Step) -> str:
    operands = [word for word in step.args if word not in ("-P", "-L", "--")]
    if step.program == "cd" and not operands:
        return "~"
    if step.program == "popd" or len(operands) != 1 or operands[0].startswith(("-", "+")):
        return _UNKNOWN_DIRECTORY
    directory = locate(step.directory, operands[0])
    return "" if directory == "." else directory


def _invocation(step: Step) -> tuple[str, bool, bool] | None:
    """Return the script that a shell is given as text, and its errexit and pipefail."""
    words, letters, named = list(reversed(step.args)), set[str](), set[str]()
    while words and _SHELL_OPTION.fullmatch(words[-1]):
        option = words.pop()
        letters.update("" if option.startswith("--") else option)
        if option.endswith("o") and words:
            named.add(words.pop())
    if "c" in letters:
        text = words[-1] if words and not words[-1].startswith(("-", "+")) else None
    else:
        text = step.stdin if "s" in letters or not words else None
    if text is None or not named <= {"errexit", "pipefail", "nounset", "xtrace"}:
        return None
    return text, "e" in letters or "errexit" in named, "pipefail" in named
