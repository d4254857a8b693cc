"""Parses shell commands to find what they ran, what their exit code proves and what they touched.

>>> script = parse("cd api && uv run pytest -q | tail -3")
>>> [(step.program, step.directory) for step in script.steps]
[('cd', ''), ('pytest', 'api'), ('tail', 'api')]
>>> outcomes(script, 0)[1]
StepStatus(ran='yes', status='unknown', own=False, masked_by='| tail')
"""

from turnwatch.core.shell.effects import command_effects, effects, scored_effects
from turnwatch.core.shell.model import Effects, Redirect, Script, Step, StepStatus, Unresolved
from turnwatch.core.shell.parser import parse
from turnwatch.core.shell.status import outcomes, status_is_own

__all__ = [
    "Effects",
    "Redirect",
    "Script",
    "Step",
    "StepStatus",
    "Unresolved",
    "command_effects",
    "effects",
    "outcomes",
    "parse",
    "scored_effects",
    "status_is_own",
]
