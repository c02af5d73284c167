"""The agent's processes: finding, freezing and ending them."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import time
from collections.abc import Iterable, Iterator

from .calls import changed
from .memory import AGENT, state

# Linux ignores this limit, so a number below MARKS in it marks a command and all that it starts.
RLIMIT_LOCKS = 10
MARKS = 1 << 24
FREEZE_SECONDS = 5
# A wait does not count the time for which E2B has the sandbox paused, and the lease does.
NAP_SECONDS = 0.1


def about(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""


def status(pid: int) -> bytes:
    return about(pid, "stat").rpartition(b") ")[2][:1]


def belongs(pid: int, mark: int | None) -> bool:
    limit = re.search(rb"Max file locks +(\d+)", about(pid, "limits"))
    if limit and int(limit[1]) < MARKS:
        return mark in (None, int(limit[1]))
    # E2B's SDKs start theirs through envd.
    variables = b"\0" + about(pid, "environ") if mark is None else b""
    return (
        f"\0GODEL_AGENT={AGENT}\0".encode() in variables
        and b"\0GODEL_STEWARD=" not in variables
    )


def try_signal(pid: int, number: int = 0) -> bool:
    try:
        os.kill(pid, number)
    except OSError:
        return False
    return True


def processes(mark: int | None = None) -> list[int]:
    """One command's, or all. Parents come before their children."""
    pids = sorted(int(name) for name in os.listdir("/proc") if name.isdigit())
    return [
        pid
        for pid in pids
        if belongs(pid, mark) and status(pid) not in b"ZX" and try_signal(pid)
    ]


def signal_all(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        try_signal(pid, number)


def kill(mark: int | None = None) -> None:
    while left := processes(mark):
        signal_all(left, signal.SIGKILL)
        time.sleep(0.005)


def parent(pid: int) -> int:
    fields = about(pid, "stat").rpartition(b") ")[2].split()
    return int(fields[1]) if fields else 0


def freeze() -> None:
    """A child waits until its parent has stopped, lest a shell see its job stopped."""
    deadline = time.monotonic() + FREEZE_SECONDS
    while awake := {pid for pid in processes() if status(pid) not in b"Tt"}:
        if time.monotonic() > deadline:
            return signal_all(awake, signal.SIGSTOP)
        signal_all((pid for pid in awake if parent(pid) not in awake), signal.SIGSTOP)
        time.sleep(0.001)


class Freezer:
    """Its methods need the lock."""

    def __init__(self) -> None:
        self.holds = 0
        self._ran = 0.0
        self._thawed_at: float | None = None
        # Those that were stopped already stay so.
        self._stopped_before: set[int] = set()

    def is_thawed(self) -> bool:
        return self._thawed_at is not None

    def ran(self) -> float:
        return self._ran + (
            0 if self._thawed_at is None else time.monotonic() - self._thawed_at
        )

    def settle(self) -> None:
        may_run = state.is_ending or (self.holds == 0 and time.time() < state.until)
        if may_run and not self.is_thawed():
            # Children first, so that no shell sees its job stopped.
            signal_all(
                (pid for pid in processes()[::-1] if pid not in self._stopped_before),
                signal.SIGCONT,
            )
            self._thawed_at = time.monotonic()
        elif not may_run and self.is_thawed():
            self._ran, self._thawed_at = self.ran(), None
            self._stopped_before = {pid for pid in processes() if status(pid) == b"T"}
            freeze()
        changed.notify_all()


freezer = Freezer()


def enforce_lease() -> None:
    """E2B's timeout follows within a second. Thanks to this, waking the sandbox lets nothing run."""
    with changed:
        # A steward that was killed may have left it either way.
        if not freezer.is_thawed():
            freeze()
        freezer.settle()
        while True:
            is_due = freezer.is_thawed() and not state.is_ending
            if is_due and state.until <= time.time():
                freezer.settle()
            else:
                left = state.until - time.time()
                changed.wait(min(left, NAP_SECONDS) if is_due else None)


@contextlib.contextmanager
def held_still() -> Iterator[None]:
    with changed:
        freezer.holds += 1
        freezer.settle()
    try:
        yield
    finally:
        with changed:
            freezer.holds -= 1
            freezer.settle()


def end() -> None:
    """Sends TERM, and KILL at the term's end, which may move meanwhile."""
    with changed:
        was_ending, state.is_ending = state.is_ending, True
        state.save()
        if state.until <= time.time():
            signal_all(processes(), signal.SIGKILL)
        elif not was_ending:
            signal_all(processes(), signal.SIGTERM)
        freezer.settle()
    while time.time() < state.until and processes():
        time.sleep(0.02)
    kill()
