"""Benchmarks. docs/reference/performance.md has the method and the current figures."""
