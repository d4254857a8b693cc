"""Decides what is done about a run: `step(state, input, now)` gives its next state and effects.

Start with state.py, which has the machine. The sidecar feeds it inputs.py, saves the new state, and
only then carries out effects.py. Nothing outside this folder decides whether a run is stopped.
"""
