"""A folder that is /srv/depot, on the host "depot", to the processes that are started in it.

A state folder names its transcripts by path, under signatures, so it cannot be moved or rewritten.
"""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests import needs

DEPOT = Path("/srv/depot")
PYTHON = Path("/srv/python/bin/python")

_HOLD = """
mount --bind "$2" "$1/python" && mount --rbind "$1" /srv &&
exec "$3" -c 'import socket; socket.sethostname("depot"); print(flush=True); input()'
"""
# The sidecar can look only into processes of its own user namespace.
_ENTER = """
import ctypes, os, sys
for kind in ("user", "mnt"):
    assert ctypes.CDLL(None).setns(os.open(f"/proc/{pid}/ns/{{kind}}", os.O_RDONLY), 0) == 0
sys.argv[1:] = ["/srv/depot" + path.removeprefix({folder!r}) for path in sys.argv[1:]]
"""


class Depot:
    def __init__(self, folder, pid):
        self.folder = folder  # as it is seen from outside
        self.prelude = _ENTER.format(pid=pid, folder=str(folder))  # moves an Agent inside
        self._pid = pid

    def prefix(self, cwd=None):
        """Put before a command, it starts it inside."""
        spaces = ["--user", "--mount", "--uts", "--preserve-credentials"]
        where = f"--wd={cwd or Path.cwd()}"
        return [needs.program("nsenter"), f"--target={self._pid}", *spaces, where]


@contextmanager
def mounted(root):
    """`root` becomes /srv, in namespaces that nothing else shares."""
    for name in ("depot", "python"):
        (root / name).mkdir(parents=True, exist_ok=True)
    unshare = [needs.program("unshare"), "--user", "--map-root-user", "--mount", "--uts"]
    command = [*unshare, "sh", "-c", _HOLD, "sh", root, sys.prefix, sys.executable]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        try:
            if not holder.stdout.readline():
                needs.unmet("/srv cannot be mounted over in a user namespace here")
            yield Depot(root / "depot", holder.pid)
        finally:
            holder.kill()
