"""A network namespace that has only loopback, for the calling thread and all that it starts."""

import contextlib
import ctypes
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

import psutil

from tests import needs
from tests.live import eventually

_OURS = Path("/proc/thread-self/ns/net")
_CLONE_NEWNET, _SIOCSIFFLAGS, _IFF_UP = 0x40000000, 0x8914, 1


class Network:
    def __enter__(self):
        if sys.platform != "linux":
            needs.unmet("only Linux has network namespaces")
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._outside = os.open(_OURS, os.O_RDONLY)
        if self._libc.unshare(_CLONE_NEWNET):
            os.close(self._outside)
            needs.unmet(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
        self._name = _OURS.readlink()
        with socket.socket() as control:
            fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        return self

    def __exit__(self, *_):
        try:
            eventually(lambda: not self._kill())
        finally:
            failed = self._libc.setns(self._outside, _CLONE_NEWNET)
            os.close(self._outside)
        assert not failed, os.strerror(ctypes.get_errno())

    def processes(self):
        """All that were started in here and still live, daemons and orphans too."""
        found = []
        for pid in set(psutil.pids()) - {os.getpid()}:
            with contextlib.suppress(OSError, psutil.NoSuchProcess):
                process = psutil.Process(pid)  # held first, so that a reused pid is never killed
                if Path(f"/proc/{pid}/ns/net").readlink() == self._name:
                    found.append(process)
        return found

    def _kill(self):
        for process in (found := self.processes()):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        return found
