"""Totals that a document keeps apart from its steps, and rewrites as it grows."""

from typing import Any

# They ride on the latest step's record, under this key, and move on with each new step.
TOTALS = "running totals"


def settled(record: Any) -> Any:
    """The part of a record that stays the same while its document grows."""
    if isinstance(record, dict) and TOTALS in record:
        return {key: value for key, value in record.items() if key != TOTALS}
    return record
