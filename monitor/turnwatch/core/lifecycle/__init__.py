"""What is done about a run: `step(state, input, now)` gives the next state and its effects.

stopping.py says when a run is stopped, and when never. Nothing outside this folder decides that.
"""
