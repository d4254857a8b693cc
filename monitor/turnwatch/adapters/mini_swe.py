"""Watches mini-swe-agent 2. A task that is stopped ends alone, and submits its patch so far.

    agent = watched(DefaultAgent)(model, environment, **config)

`python -m turnwatch.adapters.mini_swe ARGUMENTS` is `mini-extra swebench ARGUMENTS`, watched.
"""

import secrets
from typing import Any, TypeVar, cast

from minisweagent.exceptions import InterruptAgentFlow

from turnwatch.client import Channel

__all__ = ["EXIT_STATUS", "watched"]

EXIT_STATUS = "StoppedByTurnwatch"
PATCH_COMMAND = "git add -A && git diff --cached"

Agent = TypeVar("Agent")


class _Trajectory(Channel):
    """Sends the agent's own messages, so that a calibration on its trajectories covers the task."""

    def __init__(self, agent: Any, url: str | None) -> None:
        super().__init__(url)
        self._agent = agent
        self._reported = 0
        facts = {
            "id": f"{getattr(agent, 'instance_id', '') or 'task'}-{secrets.token_hex(4)}",
            "model": getattr(agent.model.config, "model_name", None),
            "cwd": getattr(agent.env.config, "cwd", None) or None,
        }
        self._send([{"trajectory_format": "mini-swe-agent-1.1", "facts": facts}])

    def report(self, *, last: bool = False) -> bool:
        new, self._reported = self._agent.messages[self._reported :], len(self._agent.messages)
        return self._send(new, insist=last)


def watched(
    agent_class: type[Agent], *, url: str | None = None, patch_command: str = PATCH_COMMAND
) -> type[Agent]:
    """Return a subclass that reports to the sidecar. `agent.turnwatch.run` is the run's id."""

    class Watched(agent_class):  # type: ignore[valid-type,misc]
        def run(self, *arguments: Any, **options: Any) -> Any:
            self.turnwatch = _Trajectory(self, url)
            try:
                return super().run(*arguments, **options)
            finally:
                self.turnwatch.report(last=True)

        def step(self) -> Any:
            if self.turnwatch.report():
                patch = self.env.execute({"command": patch_command})
                submission = patch.get("output", "") if patch.get("returncode") == 0 else ""
                extra = {"exit_status": EXIT_STATUS, "submission": submission}
                message = {"role": "exit", "content": self.turnwatch.reason, "extra": extra}
                raise InterruptAgentFlow(message)
            if advice := self.turnwatch.take_advice():
                self.add_messages(self.model.format_message(role="user", content=advice))
            return super().step()

    Watched.__name__ = Watched.__qualname__ = agent_class.__name__
    return cast("type[Agent]", Watched)


def main() -> None:
    from minisweagent.run.benchmarks import swebench

    swebench.ProgressTrackingAgent = watched(swebench.ProgressTrackingAgent)
    swebench.app()


if __name__ == "__main__":
    main()
