"""One face for the sync and the async SDK, which notes what is called and what is raised."""

import asyncio
import inspect
import json
import os
import subprocess
import threading
import time
import unittest
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import e2b

for _name in ("E2B_API_URL", "E2B_SANDBOX_URL"):
    assert os.environ[_name].startswith("http://127.0.0.1:"), (
        f"{_name} must name loopback"
    )
assert os.environ["E2B_DOMAIN"].startswith("localhost:")

IS_ASYNC = os.environ.get("FLAVOUR") == "async"
IS_NEWEST = hasattr(e2b, "SandboxNotRunningException")
NotRunning = e2b.SandboxNotRunningException if IS_NEWEST else e2b.TimeoutException
PARTS = {
    "Sandbox",
    "Commands",
    "Pty",
    "Filesystem",
    "Git",
    "CommandHandle",
    "WatchHandle",
    "CommandInputHandle",
}

parts: dict[str, type] = {}
called: set[str] = set()
raised: set[type] = set()

_loop = asyncio.new_event_loop()
threading.Thread(target=_loop.run_forever, daemon=True).start()


async def _complete(call: Callable[[], Any]) -> Any:
    result = call()
    if inspect.iscoroutine(result):
        result = await result
    return [chunk async for chunk in result] if hasattr(result, "__anext__") else result


class Driven:
    """An object of the SDK whose methods all return when they are done."""

    def __init__(self, inner: Any) -> None:
        kind = inner if isinstance(inner, type) else type(inner)
        self.inner, self.part = inner, kind.__name__.removeprefix("Async")
        if self.part in PARTS:
            parts[self.part] = kind

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.inner, name)
        if not callable(member):
            return drive(member)

        def method(*args: Any, **options: Any) -> Any:
            called.add(f"{self.part}.{name}")
            if not IS_ASYNC:
                return drive(member(*args, **options))
            return drive(
                asyncio.run_coroutine_threadsafe(
                    _complete(lambda: member(*args, **options)), _loop
                ).result()
            )

        return method


def drive(value: Any) -> Any:
    name = type(value).__name__.removeprefix("Async")
    if isinstance(value, list):
        return [drive(item) for item in value]
    return Driven(value) if name in PARTS or name.endswith("Paginator") else value


Sandbox = Driven(e2b.AsyncSandbox if IS_ASYNC else e2b.Sandbox)


def godel(*words: str) -> Any:
    done = subprocess.run(
        [os.environ["GODEL"], "--json", *words],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def team(name: str, *limits: str) -> str:
    """Makes a team, and gives its key."""
    godel("team", "set", name, *limits)
    return str(godel("env", "--team", name)["E2B_API_KEY"])


def until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline, "waited for a minute"
        time.sleep(0.02)


class Case(unittest.TestCase):
    def create(self, **options: Any) -> Any:
        sandbox = Sandbox.create(**options)
        self.addCleanup(sandbox.kill)
        return sandbox

    @contextmanager
    def fails(self, kind: type[Exception], words: str = "") -> Iterator[Any]:
        with self.assertRaises(kind) as caught:
            yield caught
        self.assertIn(words, str(caught.exception))
        raised.update(type(caught.exception).__mro__)
