"""What Claude Code runs at each hook. It starts fast, and on any fault lets the agent go on."""

import json
import os
import sys
from collections.abc import Sequence

from monitor.client import DEFAULT_URL, post_to_hook

SENT = ("session_id", "hook_event_name", "agent_id", "stop_hook_active", "last_assistant_message")


def relay(arguments: Sequence[str]) -> None:
    # `turnwatch run` tells its agent where it listens, which is nearer than the installed address.
    url = os.environ.get("TURNWATCH_URL") or next(iter(arguments), DEFAULT_URL)
    try:
        payload = json.load(sys.stdin.buffer)
        body = json.dumps({key: payload[key] for key in SENT if key in payload})
        if answer := json.loads(post_to_hook(url.rstrip("/"), body.encode())):
            print(json.dumps(answer))
    except Exception:
        return
