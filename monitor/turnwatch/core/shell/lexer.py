"""Splits shell text into words, redirects and operators."""

from __future__ import annotations

import re
from typing import Literal

from msgspec import Struct

from turnwatch.core.shell.limits import WorkLimit
from turnwatch.core.shell.model import Glob, ParseError, Unresolved

MAX_DEPTH = 20
MAX_PLAIN = 4000  # characters, which no budget would refuse

Kind = Literal["substitution", "background"]


class Substitution(Struct):
    kind: Kind
    tokens: list[Token]
    optional: bool = False


class Word(Struct):
    raw: str = ""
    text: str = ""  # without quotes; `Unresolved` if it expands
    substitutions: tuple[Substitution, ...] = ()


class Redirection(Struct):
    raw: str  # the operator
    word: Word  # for a heredoc, its body


Token = Word | Redirection | str

_BLANK = re.compile(r"(?:[ \t]++|\\\n|#[^\n]*+)*+")
# Most words are of this form, in which nothing expands.
_SIMPLE = r"""(?P<bare>[^\s;&|()<>'"`$\\*?\[{]++)|'(?P<single>[^']*+)'|"(?P<double>[^"`$\\]*+)\""""
_TOKEN = re.compile(
    rf"{_BLANK.pattern}(?:(?:{_SIMPLE})(?=[ \t\n;|)&]|\Z)"
    r"|(?P<redirect>&>>?|(?:\d{1,4}|\{\w{1,64}\})?(?:<<<|<<-?|<>|>>|>\||[<>]&|[<>](?!\()))"
    r"|(?P<arithmetic>(?=\(\())|(?P<operator>;;&|;;|;&|&&|\|\||\|&|[;&|()\n])"
    r"|(?P<end>\Z)|(?P<word>))"
)
_SIMPLE_WORD = re.compile(_SIMPLE)
_SIMPLE_WORDS = re.compile(rf"(?:(?!#)(?:{_SIMPLE})(?: ++|\Z))+")
_PLAIN = re.compile(r"""[^ \t\n;&|()<>'"`$\\]+""")
# These match text in which nothing expands, and no backslash escapes anything.
_QUOTED = re.compile(r'(?:[^"`$\\]++|\\[^"`$\\\n])++')
_HEREDOC_TEXT = re.compile(r"(?:[^`$\\]++|\\[^`$\\\n])++")
_LINE = re.compile(r"([^\n]*+)\n?")
_CONTINUED_LINE = re.compile(r"((?:[^\\\n]++|\\.?)*+)\n?", re.DOTALL)
_INSIDE = re.compile(r"""[^'"`$\\(){}\[\]]+""")
_VARIABLE = re.compile(r"\$(?:[A-Za-z_]\w*|[\d@*#?$!-])", re.ASCII)
_ANSI_C = re.compile(r"\$'((?:[^'\\]++|\\.)*+)'", re.DOTALL)
_BACKTICKS = re.compile(r"`((?:[^`\\]++|\\.)*+)`", re.DOTALL)
_PATTERN = re.compile(r"[*?]|\[[^\[\]]*+\]")
_BRACES = re.compile(r"\{(?:[^{},.]|\.(?!\.))*+(?:,|\.\.)")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}
_CLOSERS = {"(": ")", "{": "}", "[": "]"}
_BEFORE_COMMANDS = {"if", "then", "elif", "else", "while", "until", "do", "{", "!"}


def scan(text: str, budget: WorkLimit) -> tuple[list[Token], str | None]:
    """Return the tokens as far as they could be read, and what stopped the reading."""
    tokens: list[Token] = []
    try:
        _Lexer(text, 0, budget).commands(tokens, nested=False)
    except ParseError as error:
        return tokens, str(error)
    return tokens, None


def plain_words(text: str) -> list[str] | None:
    """Return the words of a short text that has nothing but words that do not expand."""
    if len(text) > MAX_PLAIN or not _SIMPLE_WORDS.fullmatch(text):
        return None
    return list(map("".join, _SIMPLE_WORD.findall(text)))


class _Lexer:
    def __init__(self, text: str, depth: int, budget: WorkLimit) -> None:
        self.text, self.at, self.depth, self.budget = text, 0, depth, budget

    def commands(self, tokens: list[Token], *, nested: bool) -> None:
        """Read to the end of the text or, if nested, through the closing parenthesis."""
        self._descend()
        heredocs: list[Redirection] = []
        parentheses = cases = 0
        while (found := _TOKEN.match(self.text, self.at)) and (kind := found.lastgroup) != "end":
            self.budget.spend_tokens()
            self.at, text = found.end(), found[kind or 0]
            if kind == "bare":
                if nested and text in ("case", "esac") and _starts_command(tokens):
                    cases = max(0, cases + (1 if text == "case" else -1))
                tokens.append(Word(text, text))
            elif kind == "operator":
                if nested and text == ")" and not parentheses and not cases:
                    self.depth -= 1
                    return
                parentheses = max(0, parentheses + (text == "(") - (text == ")"))
                tokens.append(text)
                if text == "\n":
                    for heredoc in heredocs:
                        heredoc.word = self._heredoc(heredoc)
                    heredocs.clear()
            elif kind == "word":
                tokens.append(self._word())
            elif kind == "redirect":
                self._take(_BLANK)
                tokens.append(redirection := Redirection(text, self._word()))
                if text.endswith(("<<", "<<-")) and not text.endswith("<<<"):
                    heredocs.append(redirection)
            elif kind == "arithmetic":
                tokens.append(self._arithmetic())
            else:
                tokens.append(Word(self.text[self.at - len(text) - 2 : self.at], text))
        if nested:
            raise ParseError("an unclosed substitution")
        for heredoc in heredocs:
            heredoc.word = Word()

    def _word(self) -> Word:
        word, start, text = Word(), self.at, self.text
        parts: list[str] = []
        bare: list[str] = []  # the unquoted parts, where patterns count
        while self.at < len(text):
            here, char = self.at, text[self.at]
            if char in " \t\n;&|)":
                break
            self.budget.spend_pieces()
            if plain := self._take(_PLAIN):
                parts.append(plain)
                bare.append(plain)
            elif char == "'":
                parts.append(self._single_quoted())
            elif char == '"' or text.startswith('$"', here):
                self.at = text.index('"', here) + 1
                parts += self._double_quoted(word, closed=True)
            elif char == "\\":
                parts.append((text[here + 1 : here + 2] or "\\").replace("\n", ""))
                self.at += 2
            elif text.startswith("$'", here):
                parts.append(self._ansi_c())
            elif char in "$`":
                parts.append(self._expansion(word))
            elif char in "<>" and text.startswith("(", here + 1):
                self._substitution(word, "background")
                parts.append(Unresolved(text[here : self.at]))
            elif char == "(" and here > start and text[here - 1] in "=@?*+!":
                self._bracketed(word)  # an array, or an extended pattern
                parts.append(Unresolved(text[here : self.at]))
            else:
                break
        if self.at == start:
            raise ParseError("a redirect without a file")
        word.raw, word.text, unquoted = text[start : self.at], _join(parts), "".join(bare)
        if not isinstance(word.text, Unresolved):
            if "}" in unquoted and _BRACES.search(unquoted):
                word.text = Unresolved(word.text)
            elif _PATTERN.search(unquoted):
                word.text = Glob(word.text)
        return word

    def _single_quoted(self) -> str:
        start, end = self.at + 1, self.text.find("'", self.at + 1)
        if end < 0:
            raise ParseError("an unclosed quote")
        self.at = end + 1
        return self.text[start:end]

    def _ansi_c(self) -> str:
        if not (quoted := self._take(_ANSI_C)):
            raise ParseError("an unclosed quote")
        self.budget.spend_pieces(quoted.count("\\"))
        pieces = re.split(r"\\(.)", quoted[2:-1], flags=re.DOTALL)
        pieces[1::2] = [_ESCAPES.get(char) or Unresolved("\\" + char) for char in pieces[1::2]]
        return _join(pieces)

    def _double_quoted(self, word: Word, *, closed: bool) -> list[str]:
        """Read through the closing quote, or all of a heredoc's body, where quotes are text."""
        parts: list[str] = []
        while self.at < len(self.text):
            self.budget.spend_pieces()
            if plain := self._take(_QUOTED if closed else _HEREDOC_TEXT):
                parts.append(plain)
            elif (char := self.text[self.at]) == '"':
                self.at += 1
                return parts
            elif char == "\\":
                parts.append(self.text[self.at + 1 : self.at + 2].replace("\n", ""))
                self.at += 2
            else:
                parts.append(self._expansion(word))
        if closed:
            raise ParseError("an unclosed quote")
        return parts

    def _expansion(self, word: Word) -> str:
        start = self.at
        if self.text[start] == "`":
            if not (quoted := self._take(_BACKTICKS)):
                raise ParseError("an unclosed backtick")
            self.budget.spend_pieces(quoted.count("\\"))
            inner = self._add_substitution(word, "substitution")
            source = re.sub(r"\\([$`\\])", r"\1", quoted[1:-1])
            _Lexer(source, self.depth, self.budget).commands(inner, nested=False)
        elif self.text.startswith("$((", start):
            self.at += 1
            word.substitutions += self._arithmetic().substitutions
        elif self.text.startswith("$(", start):
            self._substitution(word, "substitution")
        elif self.text.startswith(("${ ", "${|", "${\n", "${\t"), start):
            raise ParseError("a command in ${ }")
        elif self.text.startswith("$\\\n", start):
            raise ParseError("a line continued after $")
        elif self.text.startswith(("${", "$["), start):
            self.at += 1
            known = len(word.substitutions)
            self._bracketed(word)
            for substitution in word.substitutions[known:]:
                substitution.optional = True
        elif not self._take(_VARIABLE):
            self.at += 1
            return "$"
        return Unresolved(self.text[start : self.at])

    def _substitution(self, word: Word, kind: Kind) -> None:
        self.at += 2
        self.commands(self._add_substitution(word, kind), nested=True)

    def _add_substitution(self, word: Word, kind: Kind) -> list[Token]:
        self.budget.spend_tokens()
        word.substitutions += (inner := Substitution(kind, []),)
        return inner.tokens

    def _arithmetic(self) -> Word:
        word, start = Word(), self.at
        self.at += 1
        self._bracketed(word)
        if not self.text.startswith(")", self.at):
            raise ParseError("(( that is not arithmetic")
        self.at += 1
        word.raw = word.text = self.text[start : self.at]
        return word

    def _bracketed(self, word: Word) -> None:
        """Read through the matching bracket, keeping only the substitutions on the way."""
        self._descend()
        opener, level = self.text[self.at], 0
        while self.at < len(self.text):
            self.budget.spend_pieces()
            char = self.text[self.at]
            if char == "'":
                # Whether these quotes quote depends on what is around the brackets.
                if re.search(r"`|\$\(", self._single_quoted()):
                    raise ParseError("a quoted substitution inside an expansion")
            elif char in "$`":
                self._expansion(word)
            elif char == "(" and self.text[self.at - 1] in "<>" and level:
                self.at -= 1
                self._substitution(word, "background")
            elif not self._take(_INSIDE):
                self.at += 2 if char == "\\" else 1
                if char == '"':
                    self._double_quoted(word, closed=True)
                # ${ ends at its first bare }, whatever was opened since.
                level += (char == opener and (char != "{" or not level)) - (
                    char == _CLOSERS[opener]
                )
                if not level:
                    self.depth -= 1
                    return
        raise ParseError(f"an unclosed {opener}")

    def _heredoc(self, heredoc: Redirection) -> Word:
        expands = not re.search(r"""['"\\]""", heredoc.word.raw)
        indent = "\t" if heredoc.raw.endswith("-") else ""
        lines: list[str] = []
        for found in (_CONTINUED_LINE if expands else _LINE).finditer(self.text, self.at):
            self.budget.spend_pieces()
            line = (found[1].replace("\\\n", "") if expands else found[1]).lstrip(indent)
            if line == heredoc.word.text or not found[0]:
                self.at = found.end()
                break
            lines.append(line)
        body = Word(text="\n".join([*lines, ""]))
        if expands:
            inner = _Lexer(body.text, self.depth, self.budget)
            body.text = _join(inner._double_quoted(body, closed=False))
        return body

    def _take(self, pattern: re.Pattern[str]) -> str:
        if not (match := pattern.match(self.text, self.at)):
            return ""
        self.at = match.end()
        return match[0]

    def _descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise ParseError("nested too deeply")


def _starts_command(before: list[Token]) -> bool:
    last = before[-1] if before else ";"
    return isinstance(last, str) or last.raw in _BEFORE_COMMANDS


def _join(parts: list[str]) -> str:
    text = "".join(parts)
    return Unresolved(text) if Unresolved in map(type, parts) else str(text)
