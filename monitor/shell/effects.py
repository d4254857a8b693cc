"""What a script touches."""

from monitor.shell.model import Effects, Script


def effects(script: Script) -> Effects:
    """Redirects are read; no program is known yet, so each is opaque."""
    writes = (r.target for step in script.steps for r in step.redirects if r.target != "/dev/null")
    return Effects(tuple(writes), opaque=tuple(f"runs {step.path}" for step in script.steps))
