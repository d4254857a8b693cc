"""Tokens to a syntax tree.

tree-sitter parses an outline in which each simple command is the one word `w`:
`cd x && pytest -q 2>&1 | tail` is `w && w | w`. None of the agent's bytes reach native code.
"""

from functools import cache, lru_cache
from typing import TYPE_CHECKING

from msgspec import Struct, field

from monitor.core.shell.lexer import Redirection, Token, Word
from monitor.core.shell.model import ParseError

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_SYMBOLS = 4000
MAX_NESTING = 30

_OPENERS = {"if", "while", "until", "for", "select", "case", "{", "("}
_CLOSERS = {"fi", "done", "esac", "}", ")"}
_RESERVED = _OPENERS | _CLOSERS | {"then", "elif", "else", "do", "!"}
_ARM_ENDS = {";;", ";&", ";;&"}
_TREES = {"program", "list", "pipeline"}  # these nest to the left, without limit


class Symbol(Struct):
    """A keyword, an operator, or `w`. A closing keyword holds its construct's redirects."""

    text: str
    words: list[Word] = field(default_factory=list)
    redirects: list[Redirection] = field(default_factory=list)


class Tree(Struct, frozen=True):
    kind: str  # tree-sitter's name for it
    first: int  # its symbols, by index
    last: int
    children: tuple["Tree", ...] = ()


_ONE_COMMAND = Tree("program", 0, 0, (Tree("command", 0, 0),))


def outline(tokens: list[Token]) -> list[Symbol]:
    """Gather the tokens into symbols. Whether they are in a valid order is for `tree` to say."""
    symbols = [Symbol(";")]
    ahead = tokens[::-1]
    while ahead and len(symbols) <= MAX_SYMBOLS + 1:
        token, last = ahead.pop(), symbols[-1]
        complete = last.text == "w" or last.text in _CLOSERS
        if isinstance(token, str):
            if token == "(" and ahead[-1:] == [")"]:
                symbols.append(Symbol("()"))
                ahead.pop()
            elif token != "\n":
                symbols.append(Symbol({"|&": "|"}.get(token, token)))
            elif complete:
                symbols.append(Symbol(";"))
            if token in _ARM_ENDS:
                symbols += _pattern(ahead)
        elif isinstance(token, Redirection):
            if not complete:
                symbols.append(Symbol("w"))
            symbols[-1].redirects.append(token)
        elif last.text == "w":
            last.words.append(token)
        elif token.raw == "time" and ahead and _spelling(ahead[-1]) in _OPENERS | {"!", "[["}:
            continue
        else:
            if complete and token.raw in _RESERVED:
                symbols.append(Symbol(";"))
            symbols += _begin(token, ahead)
    return symbols[1:]


def _begin(word: Word, ahead: list[Token]) -> list[Symbol]:
    """The symbols for the first word of a command, where keywords count."""
    if word.raw == "[[":
        return [Symbol("w", [word, *_words_until("]]", ahead)])]
    if word.raw == "case":
        subject = _words_until("in", ahead)
        return [Symbol("case"), Symbol("w", subject), Symbol("in"), *_pattern(ahead)]
    if word.raw == "function" and ahead and isinstance(name := ahead.pop(), Word):
        return [Symbol("w", [name])] + ([] if ahead[-2:] == [")", "("] else [Symbol("()")])
    if word.raw in ("for", "select") and ahead and isinstance(name := ahead.pop(), Word):
        bare = bool(ahead) and _spelling(ahead[-1]) == "do"
        return [Symbol(word.raw), Symbol("w", [name])] + [Symbol(";")] * bare
    return [Symbol(word.raw) if word.raw in _RESERVED else Symbol("w", [word])]


def _pattern(ahead: list[Token]) -> list[Symbol]:
    while ahead[-1:] == ["\n"]:
        ahead.pop()
    if not ahead or _spelling(ahead[-1]) == "esac":
        return []
    return [Symbol("w", _words_until(")", ahead)), Symbol(" )")]  # unlike ")", closes nothing


def _words_until(end: str, ahead: list[Token]) -> list[Word]:
    """Where operators are not the shell's, they are words like any other."""
    words: list[Word] = []
    while ahead and not (words and words[-1].raw == end):
        token = ahead.pop()
        if not isinstance(token, Word):
            words.append(Word(_spelling(token), _spelling(token)))
        if not isinstance(token, str):
            words.append(token if isinstance(token, Word) else token.word)
    if not words or words[-1].raw != end:
        words.append(Word(end, end))
        ahead.append(")")  # a syntax error, for `tree` to report
    return words


def _spelling(token: Token) -> str:
    if isinstance(token, str):
        return token
    return token.raw if isinstance(token, Word) else token.operator


def tree(symbols: list[Symbol]) -> Tree:
    if len(symbols) > MAX_SYMBOLS:
        raise ParseError("too many commands")
    texts = tuple(symbol.text for symbol in symbols)
    if texts in (("w",), ("w", ";")):
        return _ONE_COMMAND
    _check_nesting(texts)
    if (found := _parse(texts)) is None:
        raise ParseError("a syntax error")
    return found


def _check_nesting(texts: tuple[str, ...]) -> None:
    """Turn away what tree-sitter would be slow to recover from, or read as something else."""
    level = pipes = 0
    for before, text in zip((";", *texts), texts, strict=False):
        level += (text in _OPENERS) - (text in _CLOSERS)
        pipes += text == "|"
        if level > MAX_NESTING or pipes > MAX_SYMBOLS // 8:
            raise ParseError("nested too deeply" if level > MAX_NESTING else "too many pipes")
        if level < 0 or (text == "(" and before == "w"):
            raise ParseError("a syntax error")
    if level:
        raise ParseError("a syntax error")


@lru_cache(maxsize=128)
def _parse(texts: tuple[str, ...]) -> Tree | None:
    from tree_sitter import Parser

    # Only the last arm's fall-through is missing from the grammar, and there it means nothing.
    spelled = [";;" if text in _ARM_ENDS else text for text in texts]
    source = "".join(text + " " for text in spelled).encode()
    symbol_at = [index for index, text in enumerate(spelled) for _ in text + " "]
    patience = iter(range(20 + len(texts) // 2))  # each report of progress is 100 operations
    try:
        root = (
            Parser(_language())
            .parse(
                lambda offset, _: source[offset : offset + 1024],
                progress_callback=lambda *_: next(patience, None) is None,
            )
            .root_node
        )
    except ValueError:
        return None
    return None if root.has_error else _convert(root, symbol_at, texts)


def _convert(node: "Node", symbol_at: list[int], texts: tuple[str, ...]) -> Tree:
    if not symbol_at:
        return Tree("program", 0, 0)
    first, last = symbol_at[node.start_byte], symbol_at[node.end_byte - 1]
    if node.type == "command":
        if first != last or texts[first] != "w":  # a keyword out of place
            raise ParseError("a syntax error")
        return Tree("command", first, last)
    children, pending = [], node.children[::-1]
    while pending:
        child = pending.pop()
        if child.type == node.type and node.type in _TREES:
            pending += child.children[::-1]
        else:
            children.append(_convert(child, symbol_at, texts))
    return Tree(node.type, first, last, tuple(children))


@cache
def _language() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())
