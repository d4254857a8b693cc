"""Events to numbers for each turn."""
