"""An agent's standard output, by way of a file: a pipe to us could block it, or kill it."""

import os
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Self

_JSON_FLAGS = {"--json", "stream-json", "--output-format=stream-json", "--experimental-json"}


def prints_json(command: Sequence[str]) -> bool:
    return not _JSON_FLAGS.isdisjoint(command)


class Spool:
    def __init__(self) -> None:
        self.descriptor, name = tempfile.mkstemp(prefix="turnwatch-", suffix=".stdout.jsonl")
        self.path = Path(name)
        self._over = threading.Event()
        self._relay = threading.Thread(target=self._pass_on, daemon=True)

    def __enter__(self) -> Self:
        self._relay.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._relay.join()
        os.close(self.descriptor)
        self.path.unlink(missing_ok=True)

    def _pass_on(self) -> None:
        sent = 0
        try:
            while True:
                last_round = self._over.is_set()
                end = os.fstat(self.descriptor).st_size
                sent = sent if sent <= end else 0  # `> /dev/stdout` truncates a file
                while sent < end and (data := os.pread(self.descriptor, 65_536, sent)):
                    sent += os.write(1, data)
                if last_round:
                    return
                self._over.wait(0.02)
        except OSError:  # nobody reads it any more, which is no reason to stop watching
            return
