"""Counts the CPU and memory of a command and of all that it starts, in a cgroup.

A node keeps its sandboxes' cgroups beneath its own, so none of them escapes the count.
"""

import re
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

SAMPLE_EVERY_SECONDS = 0.02
PATIENCE_SECONDS = 60


class Meter:
    def __init__(self, cgroup: Path) -> None:
        self.cgroup = cgroup
        self.peak_bytes = 0
        # Put before a command, this runs it in the cgroup.
        self.wrapper = [
            "/bin/sh",
            "-c",
            'echo $$ >"$0/cgroup.procs" && exec "$@"',
            str(cgroup),
        ]

    def cpu_seconds(self) -> float:
        """Of the processes that have ended, too."""
        if (nanoseconds := self.cgroup / "cpuacct.usage").exists():
            return int(nanoseconds.read_text()) / 1e9
        lines = (self.cgroup / "cpu.stat").read_text().splitlines()
        return int(dict(map(str.split, lines))["usage_usec"]) / 1e6

    def processes(self) -> list[str]:
        found = []
        with suppress(OSError):
            for listing in self.cgroup.rglob("cgroup.procs"):
                found += listing.read_text().split()
        return found

    @contextmanager
    def watching_memory(self) -> Iterator[None]:
        """Keeps the peak of what is resident and is not the page cache."""
        done = threading.Event()

        def watch() -> None:
            while not done.wait(SAMPLE_EVERY_SECONDS):
                now = sum(map(resident_bytes, self.processes()))
                self.peak_bytes = max(self.peak_bytes, now)

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()

    def wait_until_empty(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while left := self.processes():
            if time.monotonic() > deadline:
                raise SystemExit(f"{', '.join(left)} still run in {self.cgroup}")
            time.sleep(SAMPLE_EVERY_SECONDS)


def resident_bytes(pid: str) -> int:
    try:
        status = Path("/proc", pid, "status").read_text(errors="replace")
    except OSError:
        return 0
    return sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+) kB", status))) * 1024


def own_cgroup() -> Path:
    """In v1's hierarchy that counts CPU, or else in v2's."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    fields = (line.split(":", 2) for line in lines)
    paths = {name: path for _, names, path in fields for name in names.split(",")}
    controller = "cpuacct" if "cpuacct" in paths else ""
    return Path("/sys/fs/cgroup", controller, paths[controller].lstrip("/"))


@contextmanager
def metered() -> Iterator[Meter]:
    try:
        meter = Meter(Path(tempfile.mkdtemp(prefix="godel-load-", dir=own_cgroup())))
    except OSError as problem:
        raise SystemExit(
            f"Run this as root, to count CPU in a cgroup: {problem}"
        ) from None
    try:
        yield meter
    finally:
        meter.wait_until_empty()
        for cgroup in sorted(meter.cgroup.glob("**/"), reverse=True):
            cgroup.rmdir()
