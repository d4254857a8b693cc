"""Builds a syntax tree from tokens, by recursive descent through bash's grammar."""

from __future__ import annotations

from itertools import pairwise
from typing import Literal

from msgspec import Struct

from turnwatch.core.shell.lexer import Redirection, Token, Word
from turnwatch.core.shell.model import ParseError

MAX_NESTING = 30


class Command(Struct):
    words: list[Word]
    redirects: list[Redirection]


class Series(Struct):
    parts: list[Node]


class AndOr(Struct):
    links: list[tuple[str, Node]]  # the first one's operator is ;


class PipedCommands(Struct):
    parts: list[Node]


class Marked(Struct):
    kind: Literal["subshell", "background", "negated"]
    body: Node


class Redirected(Struct):
    body: Node
    redirects: list[Redirection]


class Branches(Struct):
    arms: list[tuple[Node, Node]]  # condition and body
    otherwise: Node


class While(Struct):
    keyword: str
    condition: Node
    body: Node


class For(Struct):
    keyword: str
    variable: Word  # or all of ((…;…;…))
    values: list[Word]
    body: Node


class Case(Struct):
    words: list[Word]  # the subject and the patterns
    arms: list[Node]
    falls_through: bool


class Function(Struct):
    name: str
    body: Node


Node = (
    Command
    | Series
    | AndOr
    | PipedCommands
    | Marked
    | Redirected
    | Branches
    | While
    | For
    | Case
    | Function
)

_END = ""
_SYNTAX_ERROR = "a syntax error"
_ARM_ENDS = (";;", ";&", ";;&")
_OPENERS = {"if", "while", "until", "for", "select", "case", "{", "(", "[["}
_CLOSERS = {"then", "elif", "else", "fi", "do", "done", "esac", "}", ")", *_ARM_ENDS, _END}
RESERVED = _OPENERS | _CLOSERS | {"!", "in", "]]", "function"}
_ONLY_KEYWORDS = RESERVED - {"[[", "function"}
_NOT_SIMPLE = RESERVED - {_END} | {"|", "|&", "||", "&&", "&"}


def tree(tokens: list[Token]) -> Node:
    parser = _Parser(tokens)
    found = parser.series(may_be_empty=True)
    parser.expect(_END)
    return found


def guess(tokens: list[Token]) -> Node:
    """Read tokens that form no tree, taking what is between operators and keywords as commands."""
    commands = [Command([], [])]
    for before, token in pairwise([_END, *tokens]):
        words = commands[-1].words
        if isinstance(token, str):
            commands.append(Command([], []))
        elif isinstance(token, Redirection):
            if before != ")":  # more likely a comparison, in another language
                commands[-1].redirects.append(token)
        elif token.raw in _ONLY_KEYWORDS and (not words or words[0].raw in ("function", "time")):
            words.clear()
        else:
            words.append(token)
    return Series([command for command in commands if command.words or command.redirects])


class _Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self.tokens = [*tokens, _END]
        self.spellings = [each if isinstance(each, str) else each.raw for each in self.tokens]
        self.at = self.depth = 0

    def series(self, *, may_be_empty: bool = False) -> Node:
        parts: list[Node] = []
        while self._after_newlines() not in _CLOSERS:
            parts.append(self._and_or())
            if (separator := self._take(";", "\n", "&")) == "&":
                parts[-1] = Marked("background", parts[-1])
            elif not separator:
                break
        if not (parts or may_be_empty):
            raise ParseError(_SYNTAX_ERROR)
        return parts[0] if len(parts) == 1 else Series(parts)

    def _and_or(self) -> Node:
        links = [(";", self._pipeline())]
        while operator := self._take("&&", "||"):
            self._after_newlines()
            links.append((operator, self._pipeline()))
        return links[0][1] if len(links) == 1 else AndOr(links)

    def _pipeline(self) -> Node:
        if self.spellings[self.at] == "time":  # before a simple command, it is read as a wrapper
            timed = self.at + 1 + (self.spellings[self.at + 1] == "-p")
            if self.spellings[timed] in _NOT_SIMPLE or self._is_arithmetic(timed):
                self.at = timed
        if self._take("!"):
            self._descend()
            alone = self.spellings[self.at] in (";", "\n", _END)
            negated = Marked("negated", Series([]) if alone else self._pipeline())
            self.depth -= 1
            return negated
        parts = [self._command()]
        while self._take("|", "|&"):
            self._after_newlines()
            parts.append(self._command())
        return parts[0] if len(parts) == 1 else PipedCommands(parts)

    def _command(self) -> Node:
        if self._take("function"):
            return self._function(self._word())
        if self.spellings[self.at] in RESERVED or self._is_arithmetic(self.at):
            return self._compound()
        words, redirects, tokens, at = [], [], self.tokens, self.at
        while not isinstance(token := tokens[at], str):
            if isinstance(token, Redirection):
                redirects.append(token)
            elif token.raw.startswith("(("):
                raise ParseError(_SYNTAX_ERROR)
            else:
                words.append(token)
            at += 1
        if at == self.at:
            raise ParseError(_SYNTAX_ERROR)
        self.at = at
        if self.spellings[at : at + 2] == ["(", ")"] and len(words) == 1 and not redirects:
            return self._function(words[0])
        return Command(words, redirects)

    def _function(self, name: Word) -> Node:
        if self.spellings[self.at : self.at + 2] == ["(", ")"]:
            self.at += 2
        self._after_newlines()
        return Function(name.text, self._compound())

    def _compound(self) -> Node:
        self._descend()
        body = self._construct()
        self.depth -= 1
        redirects = []
        while isinstance(token := self.tokens[self.at], Redirection):
            redirects.append(token)
            self.at += 1
        if not redirects:
            return body
        if isinstance(token, Word):  # after a file's name, not even `fi` is a keyword
            raise ParseError(_SYNTAX_ERROR)
        return Redirected(body, redirects)

    def _construct(self) -> Node:
        if self._is_arithmetic(self.at):
            return Command([self._word()], [])
        match keyword := self.expect(*_OPENERS):
            case "(":
                return Marked("subshell", self._through(")"))
            case "{":
                return self._through("}")
            case "[[":
                return self._test()
            case "if":
                return self._if()
            case "case":
                return self._case()
            case "while" | "until":
                return While(keyword, self._through("do"), self._through("done"))
        return self._for(keyword)

    def _test(self) -> Node:
        """Inside [[ ]], operators are words like any other. Their order is not checked."""
        words = [Word("[[", "[[")]
        while words[-1].raw != "]]":
            if (token := self.tokens[self.at]) == _END:
                raise ParseError(_SYNTAX_ERROR)
            if isinstance(token, Redirection):
                words += Word(token.raw, token.raw), token.word
            else:
                words.append(Word(token, token) if isinstance(token, str) else token)
            self.at += 1
        return Command(words, [])

    def _if(self) -> Node:
        arms, keyword = [], "elif"
        while keyword == "elif":
            arms.append((self._through("then"), self.series()))
            keyword = self.expect("elif", "else", "fi")
        return Branches(arms, self._through("fi") if keyword == "else" else Series([]))

    def _for(self, keyword: str) -> Node:
        counts, variable, values = self._is_arithmetic(self.at), self._word(), []
        if variable.raw.count(";") < 2 if counts else self.spellings[self.at] == "{":
            raise ParseError(_SYNTAX_ERROR)
        if not self._take(";") and self._after_newlines() == "in" and not counts:
            self.at += 1
            while not self._take(";", "\n"):
                values.append(self._word())
        self._after_newlines()
        closer = "done" if self.expect("do", "{") == "do" else "}"
        return For(keyword, variable, values, self._through(closer))

    def _case(self) -> Node:
        case = Case([self._word()], [], falls_through=False)
        self._after_newlines()
        self.expect("in")
        while self._after_newlines() != "esac":
            self._take("(")
            case.words.append(self._word())
            while self.expect("|", ")") == "|":
                case.words.append(self._word())
            case.arms.append(self.series(may_be_empty=True))
            if not (end := self._take(*_ARM_ENDS)):
                break
            case.falls_through |= end != ";;"
        self.expect("esac")
        return case

    def _through(self, closer: str) -> Node:
        body = self.series()
        self.expect(closer)
        return body

    def _word(self) -> Word:
        if not isinstance(token := self.tokens[self.at], Word):
            raise ParseError(_SYNTAX_ERROR)
        self.at += 1
        return token

    def _is_arithmetic(self, at: int) -> bool:
        return self.spellings[at].startswith("((")

    def _after_newlines(self) -> str:
        while (spelling := self.spellings[self.at]) == "\n":
            self.at += 1
        return spelling

    def _take(self, *wanted: str) -> str:
        if (spelling := self.spellings[self.at]) not in wanted:
            return ""
        self.at += 1
        return spelling

    def expect(self, *wanted: str) -> str:
        if self.spellings[self.at] not in wanted:
            raise ParseError(_SYNTAX_ERROR)
        return self._take(*wanted)

    def _descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise ParseError("nested too deeply")
