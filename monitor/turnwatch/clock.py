"""The clock that a sidecar's parts decide by, which a test can replace with one it advances."""

import time

import anyio


class Clock:
    def now(self) -> float:
        """Return the wall time in Unix seconds. It may jump."""
        return time.time()

    def monotonic(self) -> float:
        """Return seconds since an arbitrary moment, for measuring intervals."""
        return time.monotonic()

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)
