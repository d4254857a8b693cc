"""Builds Claude Code's and Codex's records, and bills transcripts at $1 for 1,000 input tokens."""

import uuid
from datetime import UTC, datetime

from turnwatch.core.account.bill import bill_of
from turnwatch.core.account.responses import Response, once
from turnwatch.core.findings import Closed
from turnwatch.core.formats.registry import FORMATS
from turnwatch.core.formats.translator import Translator
from turnwatch.core.pipeline import Pipeline
from turnwatch.core.policy.schema import Price
from turnwatch.files.policies import load_policy

START = datetime(2026, 11, 2, 9, tzinfo=UTC).timestamp()
FLAT = {"*": Price(input=1000, output=0)}


def stamp(seconds):
    return datetime.fromtimestamp(START + seconds, UTC).isoformat()


def events_of(format, records):
    return Translator(FORMATS[format]).translate_all(records)


def _piped(format, records, policy=None):
    pipeline = Pipeline(str(uuid.uuid4()), format, [policy or load_policy("default")])
    return [found for e in events_of(format, records) for found in pipeline.feed(e)], pipeline


def runs_of(format, records, policy=None):
    found, pipeline = _piped(format, records, policy)
    return [each.run for each in found if isinstance(each, Closed)] + pipeline.open_runs()


def responses_of(format, *files):
    return once(f for file in files for f in _piped(format, file)[0] if isinstance(f, Response))


def billed(format, *files, prices=FLAT):
    return bill_of(responses_of(format, *files), prices)


def claude_record(kind, at=0, **more):
    ids = {"uuid": str(uuid.uuid4()), "parentUuid": None, "sessionId": "first"}
    return {"type": kind, "timestamp": stamp(at)} | ids | more


def asked(text="Weigh the parcels.", at=0):
    return claude_record("user", at, message={"role": "user", "content": text})


def answered(id=None, at=1, *, text=None, model="claude-opus-5", usage=(), **more):
    """One line of a response: a call, unless it has `text`."""
    call = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": "Bash"}
    block = {"type": "text", "text": text} if text else call | {"input": {"command": "make"}}
    message = {"id": id or f"msg_01{uuid.uuid4().hex[:22]}", "model": model, "content": [block]}
    message["usage"] = {"input_tokens": 1000, "output_tokens": 0} | dict(usage)
    return claude_record("assistant", at, message=message, **more)


def with_results(*records):
    """The records, each call followed by its result."""
    lines = []
    for record in records:
        lines.append(record)
        if record["type"] == "assistant" and (id := record["message"]["content"][0].get("id")):
            result = {"type": "tool_result", "tool_use_id": id, "content": "no rule to make"}
            line = claude_record("user", message={"role": "user", "content": [result]})
            lines.append(line | {"timestamp": record["timestamp"]})
    return lines


def id_made(at):
    digits = f"{int((START + at) * 1000):012x}"
    return f"{digits[:8]}-{digits[8:]}-7000-8000-{uuid.uuid4().hex[:12]}"


def codex_record(kind, at=0, **payload):
    return {"timestamp": stamp(at), "type": kind, "payload": payload}


def header(at=0, **more):
    return codex_record("session_meta", at, **{"id": id_made(at), "source": "exec"} | more)


def counted(at, total, last=1000):
    info = {
        "total_token_usage": {"input_tokens": total},
        "last_token_usage": {"input_tokens": last},
    }
    return codex_record("event_msg", at, type="token_count", info=info)


def task(at, responses, total=0, model="gpt-5.5", *, itemised=False):
    """A prompt, then a call a minute. `total` is the session's count of tokens before it."""
    lines = [
        codex_record("event_msg", at, type="task_started", turn_id=id_made(at)),
        codex_record("turn_context", at, model=model),
        codex_record("event_msg", at, type="user_message", message="Weigh the parcels."),
    ]
    for n in range(1, responses + 1):
        now, call = at + 60 * n, {"call_id": f"call_{n}"}
        lines.append(codex_record("response_item", now, type="function_call", name="ls", **call))
        lines += [usage_record(now, 1000)] * itemised
        lines.append(codex_record("response_item", now, type="function_call_output", **call))
        lines.append(counted(now, total + 1000 * n))
    return lines


def usage_record(at, tokens):
    usage = {"input_tokens": tokens}
    return codex_record("token_usage_record", at, response_id=uuid.uuid4().hex, usage=usage)
