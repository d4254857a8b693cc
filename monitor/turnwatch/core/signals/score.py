"""Scores a run from 0 to 1, where higher is worse. docs/reference/budget.md explains how.

Calibrations depend on the exact value, so any change to a released score, or to a signal behind
one, needs a new version.
"""

from collections.abc import Mapping
from typing import Literal, Protocol

from msgspec import Struct

from turnwatch.core.signals import score_1, score_2
from turnwatch.core.signals.reading import Reading

Version = Literal[1, 2]


class Formula(Protocol):
    PARTS: tuple[str, ...]
    SHIPPED_WEIGHTS: dict[str, float]

    def score(self, reading: Reading, weights: Mapping[str, float]) -> float | None:
        """Return the score, or None before the run has enough turns to judge."""

    def explain(self, reading: Reading, weights: Mapping[str, float]) -> list[str]:
        """Return the main contributions in words, the largest first."""


FORMULAS: dict[Version, Formula] = {1: score_1, 2: score_2}


class Score(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Holds a policy's [score] table."""

    version: Version = 2
    weights: dict[str, float] | None = None  # set by `calibrate`; else the shipped ones

    @property
    def weights_in_use(self) -> dict[str, float]:
        return self.weights or FORMULAS[self.version].SHIPPED_WEIGHTS

    def of(self, reading: Reading) -> float | None:
        return FORMULAS[self.version].score(reading, self.weights_in_use)

    def explain(self, reading: Reading) -> list[str]:
        return FORMULAS[self.version].explain(reading, self.weights_in_use)
