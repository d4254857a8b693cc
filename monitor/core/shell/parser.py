"""A command line to its steps, and the flow that joins them."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from msgspec.structs import replace

from monitor.core.shell import grammar, lexer
from monitor.core.shell.flow import (
    NOTHING,
    Chain,
    Choice,
    Enclosed,
    Flow,
    If,
    Loop,
    Pipeline,
    Run,
    Shell,
    in_turn,
)
from monitor.core.shell.grammar import Symbol, Tree
from monitor.core.shell.lexer import Redirection, Token, Word
from monitor.core.shell.model import ParseError, Redirect, Script, Step, Unresolved, locate
from monitor.core.shell.wrappers import ASSIGNMENT, assignment, in_this_shell, peel

MAX_LENGTH = 2_000_000
MAX_STEPS = 2000
MAX_DEPTH = 60
MAX_SHELLS = 4  # each reads its text again, substitutions included
CACHED_LENGTH = 50_000

SHELLS = {"bash", "sh", "zsh", "dash", "ksh", "ash"}
_SHELL_OPTION = re.compile(r"-[ceuxlvs]*+o?|--(?:login|norc|noprofile|posix)")
_ELSEWHERE = Unresolved("$PWD")


def parse(command: str) -> Script:
    """Read shell text. It never raises: what cannot be read becomes `Script.problem`."""
    return _cached(command) if len(command) <= CACHED_LENGTH else _parse(command)


def _parse(command: str) -> Script:
    if len(command) > MAX_LENGTH:
        return Script((), "too long")
    builder = _Builder()
    try:
        flow = builder.text(command)
    except ParseError as error:
        return Script(tuple(builder.steps), str(error))
    return Script(tuple(builder.steps), builder.problem, None if builder.problem else flow)


_cached = lru_cache(maxsize=64)(_parse)


class _Builder:
    """Walks the trees in order of execution, keeping what the shell would keep."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.problem: str | None = None
        self.symbols: list[Symbol] = []
        self.directory = ""
        self.redirects: tuple[Redirect, ...] = ()
        self.functions: dict[str, tuple[Flow, bool]] = {}  # the body, and whether it moves
        self.depth = self.shells = self.inlined_length = self.seen = 0

    def text(self, text: str) -> Flow:
        tokens, problem = lexer.scan(text)
        self.problem = self.problem or problem
        return self._tokens(tokens)

    def _tokens(self, tokens: list[Token]) -> Flow:
        outer, self.symbols = self.symbols, grammar.outline(tokens)
        self.seen += len(self.symbols) + 1
        if self.seen > 4 * grammar.MAX_SYMBOLS:
            raise ParseError("too many commands")
        try:
            tree = grammar.tree(self.symbols)
        except ParseError as error:
            self.problem = self.problem or str(error)
            flow = in_turn(*(self._command(s) for s in self.symbols if s.text == "w"))
        else:
            flow = self._sequence(tree.children)
        self.symbols = outer
        return flow

    def _sequence(self, trees: Sequence[Tree]) -> Flow:
        parts: list[Flow] = []
        before = self.directory
        for tree in trees:
            if tree.kind == "&":
                parts[-1], self.directory = Enclosed("background", parts[-1]), before
            elif tree.kind == "command" or tree.children:
                before = self.directory
                parts.append(self._statement(tree))
        return in_turn(*parts)

    def _statement(self, tree: Tree) -> Flow:
        if tree.kind not in _CONSTRUCTS:
            raise ParseError("a syntax error")
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise ParseError("nested too deeply")
        build, closer = _CONSTRUCTS[tree.kind], self.symbols[tree.last]
        if closer.redirects and closer.text != "w" and tree.children[0].kind not in _CONSTRUCTS:
            flow = self._redirected(closer.redirects, build, tree)
        else:
            flow = build(self, tree)
        self.depth -= 1
        return flow

    def _redirected(self, redirects: list[Redirection], build: "_Build", tree: Tree) -> Flow:
        if tree.kind in ("negated_command", "function_definition"):
            return build(self, tree)  # the redirects are its body's
        opening = self._substitutions([r.word for r in redirects])
        outer = self.redirects
        self.redirects += self._outputs(redirects)
        if len(self.redirects) > 32:
            raise ParseError("too many redirects")
        first = len(self.steps)
        flow = build(self, tree)
        if inputs := _inputs(redirects):
            self.steps[first:] = [replace(s, inputs=s.inputs or inputs) for s in self.steps[first:]]
        self.redirects = outer
        opens = any(not _copies(r) and r.word.text != "/dev/null" for r in redirects)
        return in_turn(*opening, Enclosed("redirected", flow) if opens else flow)

    def _list(self, tree: Tree) -> Flow:
        links: list[tuple[str, Flow]] = []
        operators = (";", *(child.kind for child in tree.children[1::2]))
        for operator, child in zip(operators, tree.children[::2], strict=True):
            before = self.directory
            links.append((operator, self._statement(child)))
            if operator == "||" and self.directory != before:
                self.directory = _ELSEWHERE
        return Chain(tuple(links))

    def _pipeline(self, tree: Tree) -> Flow:
        first, *rest = tree.children[::2]
        if any(self.symbols[part.first].text == "!" for part in rest):
            raise ParseError("a syntax error")
        negated = first.kind == "negated_command"  # ! covers the whole pipeline
        parts = (first.children[1] if negated else first, *rest)
        flow = Pipeline(tuple(self._apart(self._statement, part) for part in parts))
        return Enclosed("negated", flow) if negated else flow

    def _if(self, tree: Tree) -> Flow:
        arms, otherwise = [], None
        clauses = [child for child in tree.children if child.kind.endswith("_clause")]
        for clause in (tree, *clauses):
            parts = [child for child in clause.children if not child.kind.endswith("_clause")]
            if clause.kind == "else_clause":
                otherwise = self._perhaps(parts)
            else:
                then = [part.kind for part in parts].index("then")
                arms.append((self._sequence(parts[:then]), self._perhaps(parts[then:])))
        return If(tuple(arms), otherwise or NOTHING)

    def _while(self, tree: Tree) -> Flow:
        keyword, *condition, body = tree.children
        return Loop(keyword.kind, self._sequence(condition), self._perhaps(body.children))

    def _for(self, tree: Tree) -> Flow:
        keyword, words = tree.children[0].kind, self.symbols[tree.first + 1].words
        values = self._substitutions(words)
        entered = keyword == "for" and any(type(word.text) is str for word in words[2:])
        body = self._perhaps(tree.children[-1].children)
        return in_turn(*values, Loop(keyword, None, body, entered))

    def _case(self, tree: Tree) -> Flow:
        items = [child for child in tree.children if child.kind == "case_item"]
        heads = (tree.first + 1, *(item.first for item in items))
        values = self._substitutions([w for head in heads for w in self.symbols[head].words])
        arms = [self._perhaps(item.children) for item in items]
        if any(self.symbols[item.last].text in (";&", ";;&") for item in items):
            flow = in_turn(NOTHING, *(Enclosed("optional", arm) for arm in arms))
        else:
            flow = Choice((*arms, NOTHING))
        return in_turn(*(Enclosed("optional", value) for value in values), flow)

    def _function(self, tree: Tree) -> Flow:
        words, before = self.symbols[tree.first].words, self.directory
        if len(words) != 1:
            raise ParseError("a syntax error")
        body = self._statement(tree.children[-1])
        self.functions[words[0].text] = Enclosed("function", body), self.directory != before
        self.directory = before
        return NOTHING

    def _command(self, symbol: Symbol) -> Flow:
        words, redirects = symbol.words, symbol.redirects
        substitutions = self._substitutions([*words, *(r.word for r in redirects)])
        count = next((n for n, w in enumerate(words) if not ASSIGNMENT.match(w.raw)), len(words))
        texts = [word.text for word in words[count:]]
        if texts and words[count].raw.startswith("(("):
            texts.insert(0, "((")
        step = peel(texts, self.directory)
        fed = [r for r in redirects if r.operator.lstrip("0").startswith("<")]
        step = replace(
            step,
            env=(*(assignment(word.text) for word in words[:count]), *step.env),
            stdin=fed[-1].word.text if fed and "<<" in fed[-1].operator else None,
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
        return Run(index, substitutions, body)

    def _inline(self, step: Step) -> Flow | None:
        if step.path in self.functions and not step.wrappers:
            body, moves = self.functions[step.path]
            self.directory = _ELSEWHERE if moves else self.directory
            return body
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
        for found in (found for word in words for found in word.substitutions):
            before, self.depth = self.directory, self.depth + 1
            flow = Enclosed(found.kind, self._tokens(found.tokens))
            self.directory, self.depth = before, self.depth - 1
            flows.append(Enclosed("optional", flow) if found.optional else flow)
        return tuple(flows)

    def _outputs(self, redirects: list[Redirection]) -> tuple[Redirect, ...]:
        return tuple(
            Redirect(r.operator, locate(self.directory, r.word.text))
            for r in redirects
            if ">" in r.operator and not _copies(r)
        )

    def _apart(self, build: "Callable[[Tree], Flow]", tree: Tree) -> Flow:
        """In a subshell, whose `cd` ends with it."""
        before = self.directory
        flow = build(tree)
        self.directory = before
        return flow

    def _perhaps(self, trees: Sequence[Tree]) -> Flow:
        """In a branch or a loop, after whose `cd` the directory is anyone's guess."""
        before = self.directory
        flow = self._sequence(trees)
        self.directory = before if self.directory == before else _ELSEWHERE
        return flow

    def _subshell(self, tree: Tree) -> Flow:
        return Enclosed("subshell", self._apart(lambda t: self._sequence(t.children), tree))


_Build = Callable[[_Builder, Tree], Flow]
_CONSTRUCTS: dict[str, _Build] = {
    "command": lambda b, tree: b._command(b.symbols[tree.first]),
    "compound_statement": lambda b, tree: b._sequence(tree.children),
    "negated_command": lambda b, tree: Enclosed("negated", b._statement(tree.children[1])),
    "subshell": _Builder._subshell,
    "list": _Builder._list,
    "pipeline": _Builder._pipeline,
    "if_statement": _Builder._if,
    "while_statement": _Builder._while,
    "for_statement": _Builder._for,
    "case_statement": _Builder._case,
    "function_definition": _Builder._function,
}


def _copies(redirect: Redirection) -> bool:
    """Whether it joins streams, like 2>&1 and > >(tee log), and opens no file."""
    if redirect.word.raw.startswith((">(", "<(")):
        return True
    return redirect.operator.endswith("&") and bool(re.fullmatch(r"\d*-?", redirect.word.text))


def _inputs(redirects: list[Redirection]) -> tuple[str, ...]:
    return tuple(r.word.text for r in redirects if r.operator.lstrip("0123456789") == "<")


def _destination(step: Step) -> str:
    operands = [word for word in step.args if word not in ("-P", "-L", "--")]
    if step.program == "cd" and not operands:
        return "~"
    if step.program == "popd" or len(operands) != 1 or operands[0].startswith(("-", "+")):
        return _ELSEWHERE
    directory = locate(step.directory, operands[0])
    return "" if directory == "." else directory


def _invocation(step: Step) -> tuple[str, bool, bool] | None:
    """The script that a shell is given as text, and whether it has errexit and pipefail."""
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
