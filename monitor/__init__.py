"""turnwatch: a runtime monitor for coding agents."""
