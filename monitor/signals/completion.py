"""Completion language: prose or visible reasoning that says the work is done."""

import re

_DONE = re.compile(r"\btests? (?:now )?pass|\b(?:is|are|has been) (?:now )?(?:fixed|complete)")


def says_done(text: str) -> bool:
    return _DONE.search(text.lower()) is not None
