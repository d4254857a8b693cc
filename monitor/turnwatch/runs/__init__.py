"""Holds the state of the runs that a sidecar follows, and the policies in force."""
