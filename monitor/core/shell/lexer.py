"""Text to words, redirects and operators.

tree-sitter-bash silently loses commands around heredocs, backticks and backslashes, and crashes on
some characters. So words are read here, and it is shown only the grammar between them.
"""

from __future__ import annotations

import re
from typing import Literal

from msgspec import Struct, field

from monitor.core.shell.model import Glob, ParseError, Unresolved

MAX_DEPTH = 20
MAX_TOKENS = 50_000


class Substitution(Struct):
    kind: Literal["substitution", "background"]
    tokens: list[Token]
    optional: bool = False


class Word(Struct):
    raw: str = ""
    text: str = ""  # without quotes; `Unresolved` if it expands
    substitutions: list[Substitution] = field(default_factory=list)


class Redirection(Struct):
    operator: str
    word: Word  # for a heredoc, its body


Token = Word | Redirection | str

_BLANK = re.compile(r"(?:[ \t]++|\\\n|#[^\n]*+)*+")
_OPERATOR = re.compile(r";;&|;;|;&|&&|\|\||\|&|[;&|()\n]")
_REDIRECT = re.compile(r"&>>?|(?:\d{1,4}|\{\w{1,64}\})?(?:<<<|<<-?|<>|>>|>\||[<>]&|[<>](?!\())")
_PLAIN = re.compile(r"""[^ \t\n;&|()<>'"`$\\]+""")
# Most words: nothing in them expands, and they are neither `case` nor `esac`.
_SIMPLE = re.compile(
    r"""(?:(?!case|esac)[\w./=:,+@%~-]++|'([^']*+)'|"([^"`$\\]*+)")(?=[ \t\n;|)]|&&|\Z)"""
)
_QUOTED = re.compile(r'[^"`$\\]+')
_INSIDE = re.compile(r"""[^'"`$\\(){}\[\]]+""")
_VARIABLE = re.compile(r"\$(?:[A-Za-z_]\w*|[\d@*#?$!-])", re.ASCII)
_ANSI_C = re.compile(r"\$'((?:[^'\\]++|\\.)*+)'", re.DOTALL)
_BACKTICKS = re.compile(r"`((?:[^`\\]++|\\.)*+)`", re.DOTALL)
_PATTERN = re.compile(r"[*?]|\[[^\[\]]*+\]")
_BRACES = re.compile(r"\{(?:[^{},.]|\.(?!\.))*+(?:,|\.\.)")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}
_CLOSERS = {"(": ")", "{": "}", "[": "]"}


def scan(text: str, depth: int = 0) -> tuple[list[Token], str | None]:
    """The tokens, as far as they could be read, and what stopped the reading."""
    tokens: list[Token] = []
    try:
        _Lexer(text, depth).commands(tokens, nested=False)
    except ParseError as error:
        return tokens, str(error)
    return tokens, None


class _Lexer:
    def __init__(self, text: str, depth: int) -> None:
        self.text, self.at, self.depth = text, 0, depth

    def commands(self, tokens: list[Token], *, nested: bool) -> None:
        """Read to the end of the text or, if nested, through the closing parenthesis."""
        self._descend()
        heredocs: list[Redirection] = []
        parentheses = cases = 0
        while self._skip_blanks():
            if len(tokens) > MAX_TOKENS:
                raise ParseError("too many words")
            if simple := _SIMPLE.match(self.text, self.at):
                word = Word(simple[0], simple[simple.lastindex or 0])
                self.at = simple.end()
                tokens.append(word)
            elif redirect := self._take(_REDIRECT):
                self._skip_blanks()
                tokens.append(redirection := Redirection(redirect, self._word()))
                if redirect.endswith(("<<", "<<-")) and not redirect.endswith("<<<"):
                    heredocs.append(redirection)
            elif self.text.startswith("((", self.at):
                tokens.append(self._arithmetic())
            elif operator := self._take(_OPERATOR):
                if nested and operator == ")" and not parentheses and not cases:
                    self.depth -= 1
                    return
                parentheses = max(0, parentheses + (operator == "(") - (operator == ")"))
                tokens.append(operator)
                if operator == "\n":
                    for heredoc in heredocs:
                        heredoc.word = self._heredoc(heredoc)
                    heredocs.clear()
            else:
                word = self._word()
                if not tokens or isinstance(tokens[-1], str):
                    cases = max(0, cases + (word.raw == "case") - (word.raw == "esac"))
                tokens.append(word)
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
        pieces = re.split(r"\\(.)", quoted[2:-1], flags=re.DOTALL)
        pieces[1::2] = [_ESCAPES.get(char) or Unresolved("\\" + char) for char in pieces[1::2]]
        return _join(pieces)

    def _double_quoted(self, word: Word, *, closed: bool) -> list[str]:
        """Read through the closing quote, or all of a heredoc's body, where quotes are text."""
        parts: list[str] = []
        while self.at < len(self.text):
            char = self.text[self.at]
            if char == '"':
                self.at += 1
                if closed:
                    return parts
                parts.append(char)
            elif char == "\\":
                escaped = self.text[self.at + 1 : self.at + 2]
                special = escaped in "$`\\\n" or (closed and escaped == '"')
                parts.append(escaped.replace("\n", "") if special else char + escaped)
                self.at += 2
            else:
                parts.append(self._take(_QUOTED) or self._expansion(word))
        if closed:
            raise ParseError("an unclosed quote")
        return parts

    def _expansion(self, word: Word) -> str:
        start = self.at
        if self.text[start] == "`":
            if not (quoted := self._take(_BACKTICKS)):
                raise ParseError("an unclosed backtick")
            word.substitutions.append(inner := Substitution("substitution", []))
            source = re.sub(r"\\([$`\\])", r"\1", quoted[1:-1])
            _Lexer(source, self.depth).commands(inner.tokens, nested=False)
        elif self.text.startswith("$((", start):
            self.at += 1
            word.substitutions += self._arithmetic().substitutions
        elif self.text.startswith("$(", start):
            self._substitution(word, "substitution")
        elif self.text.startswith(("${ ", "${|", "${\n", "${\t"), start):
            raise ParseError("a command in ${ }")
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

    def _substitution(self, word: Word, kind: Literal["substitution", "background"]) -> None:
        self.at += 2
        word.substitutions.append(inner := Substitution(kind, []))
        self.commands(inner.tokens, nested=True)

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
        lines: list[str] = []
        while self.at < len(self.text):
            pieces = [self._line()]
            while expands and (len(pieces[-1]) - len(pieces[-1].rstrip("\\"))) % 2:
                pieces[-1:] = pieces[-1][:-1], self._line()
            line = "".join(pieces).lstrip("\t" if heredoc.operator.endswith("-") else "")
            if line == heredoc.word.text:
                break
            lines.append(line + "\n")
        body = Word(text="".join(lines))
        if expands:
            body.text = _join(_Lexer(body.text, self.depth)._double_quoted(body, closed=False))
        return body

    def _line(self) -> str:
        start, end = self.at, self.text.find("\n", self.at)
        self.at = len(self.text) if end < 0 else end + 1
        return self.text[start : self.at].removesuffix("\n")

    def _skip_blanks(self) -> bool:
        self.at = _BLANK.match(self.text, self.at).end()  # type: ignore[union-attr]
        return self.at < len(self.text)

    def _take(self, pattern: re.Pattern[str]) -> str:
        if not (match := pattern.match(self.text, self.at)):
            return ""
        self.at = match.end()
        return match[0]

    def _descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise ParseError("nested too deeply")


def _join(parts: list[str]) -> str:
    text = "".join(map(str, parts))
    return Unresolved(text) if any(isinstance(part, Unresolved) for part in parts) else text
