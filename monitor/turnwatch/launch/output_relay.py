"""This program passes its input on to its output, and keeps a copy as best it can.

It outlives turnwatch, so it imports nothing of ours. Its arguments are the copy's path and a
socket, on which it is told FLUSH or DISCARD, and answers in lines.
"""

import fcntl
import os
import select
import signal
import sys
import termios
from contextlib import suppress

FLUSH, DISCARD = b"f", b"d"
FLUSHED = "flushed"  # Any other answer says why the copy was given up.
MOST_BYTES = 64 * 2**20
CHUNK = 65_536


class Relay:
    def __init__(self, path: str, control: int) -> None:
        self._path = path
        self._control = control
        self._copy: int | None = os.open(path, os.O_WRONLY | os.O_APPEND)
        self._sources = [0, control]

    def run(self) -> None:
        while self._sources:
            ready = select.select(self._sources, [], [])[0]
            if self._control in ready:
                self._obey()
            else:
                self._pass_on(os.read(0, CHUNK))

    def _obey(self) -> None:
        order = b""
        with suppress(OSError):
            order = os.read(self._control, 1)
        if order == FLUSH:
            if 0 in self._sources and (waiting := _waiting()):
                self._pass_on(os.read(0, waiting))
            self._say(FLUSHED)
            return
        self._discard()
        if not order:  # turnwatch has exited.
            self._sources.remove(self._control)

    def _pass_on(self, data: bytes) -> None:
        self._keep(data)
        if not (data and _deliver(data)):
            self._keep(os.read(0, _waiting()))
            # Each side now learns what it would have learnt from the other: EOF, or SIGPIPE.
            self._sources.remove(0)
            os.close(0)
            os.close(1)

    def _keep(self, data: bytes) -> None:
        try:
            while data and self._copy is not None:
                used, disk = os.fstat(self._copy).st_blocks * 512, os.fstatvfs(self._copy)
                if used > MOST_BYTES:
                    raise OSError(f"more than {MOST_BYTES // 2**20} MB of it are unread")
                # The agent may need the same disk. Some file systems give no size.
                if disk.f_blocks and used + 2 * len(data) > disk.f_bavail * disk.f_frsize:
                    raise OSError("the temporary folder is too full")
                data = data[os.write(self._copy, data) :]
        except OSError as error:
            self._say(error.strerror or str(error))
            self._discard()  # A copy with a gap would be misread.

    def _discard(self) -> None:
        copy, self._copy = self._copy, None
        if copy is not None:
            with suppress(OSError):
                os.unlink(self._path)  # noqa: PTH108 (pathlib is slow to import)
            with suppress(OSError):
                os.close(copy)

    def _say(self, line: str) -> None:
        with suppress(OSError):
            os.write(self._control, f"{line}\n".encode())


def _waiting() -> int:
    return int.from_bytes(fcntl.ioctl(0, termios.FIONREAD, bytes(4)), sys.byteorder)


def _deliver(data: bytes) -> bool:
    while data:
        try:
            data = data[os.write(1, data) :]
        except BlockingIOError:  # Whoever shares the output may have made it non-blocking.
            select.select([], [1], [])
        except OSError:
            return False
    return True


if __name__ == "__main__":
    # A signal to all of a service must not cut off the agent's last words.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_IGN)
    Relay(sys.argv[1], int(sys.argv[2])).run()
