"""Detects whether an agent's replies are in English, the only language that the audit reads."""

import re
from collections.abc import Iterable

_SAMPLE = 600  # characters of a reply, outside code blocks
_MANY_WORDS = 30  # no English is this long without its small words

_NOT_PROSE = re.compile(r'`[^`\n]*`|"[^"\n]*"')
_PUNCTUATION = ".,:;!?¡¿*()"
# This matches scripts from Greek to Hangul, without the symbols between them. The pattern is
# slow to compile, so that waits for a reply that needs it.
_OTHER_SCRIPT = "[\u0370-\u1dff\u3040-\ud7af]"

_ENGLISH_WORDS = """
    the and to of that this these it its with for from are were be been has have not now all i i'll
    i'm i've let let's we you is but which when then there they should can if on at by what
"""
# These are common in Spanish, Portuguese, French, Italian, German and others, but not in English.
_OTHER_WORDS = """
    el la los las de que y en un una es por para con se ya todo todos todas está están ahora
    não são uma foi agora com em passam passaram pasan pasaron pruebas testes
    le les des du et est sont une tous dans pour avec pas je il di che sono tutti gli della
    der die das und ist sind nicht ich alle ein eine mit für jetzt wurde auf zu bestanden
    het een zijn niet och är att alla og ikke nie się wszystkie jest ve bir tüm yang dan semua
"""
_ENGLISH, _OTHER = frozenset(_ENGLISH_WORDS.split()), frozenset(_OTHER_WORDS.split())


def is_foreign(reply: str, earlier: Iterable[str]) -> bool:
    """Whether a reply is not in English. One with no language is in that of the `earlier` ones."""
    language = Language()
    language.feed(reply)
    for each in earlier if language.is_undecided else ():
        language.feed(each)
    return language.is_foreign


class Language:
    """Lets each reply vote with its words. One with no language, such as "Done.", abstains."""

    def __init__(self) -> None:
        self._lead = 0  # how many words other languages are ahead of English

    @property
    def is_foreign(self) -> bool:
        return self._lead > 0

    @property
    def is_undecided(self) -> bool:
        return self._lead == 0

    def feed(self, reply: str) -> None:
        text = _NOT_PROSE.sub(" ", " ".join(reply.split("```")[::2])[:_SAMPLE]).lower()
        words = [piece.strip(_PUNCTUATION) for piece in text.split()]
        english = sum(map(_ENGLISH.__contains__, words))
        letters = 0 if text.isascii() else len(re.findall(_OTHER_SCRIPT, text))
        other = sum(map(_OTHER.__contains__, words)) + letters // 3
        plain = sum(map(str.isalpha, words))
        if other > english and other * 10 >= plain:
            self._lead += max(plain, other)
        elif english:
            self._lead -= max(plain, english)
        elif plain >= _MANY_WORDS and not "".join(filter(str.isalpha, text)).isascii():
            self._lead += plain
