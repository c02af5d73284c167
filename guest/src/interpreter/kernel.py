"""One context of the code interpreter, for the language that its argument names.

Each line of input is a run. Its events go out as lines of JSON, with a NUL after the last.
"""

from __future__ import annotations

import ast
import base64
import builtins
import codecs
import contextlib
import inspect
import io
import json
import linecache
import os
import queue
import re
import select
import shlex
import signal
import subprocess
import sys
import threading
import time
import traceback
import types
import warnings
from collections.abc import Iterator
from typing import Any

FORMATS = (
    "html",
    "markdown",
    "svg",
    "png",
    "jpeg",
    "pdf",
    "latex",
    "json",
    "javascript",
)
PIPE_BYTES = 1 << 20
SHELL_LINE = re.compile(r"^([ \t]*)!(.+)$", re.MULTILINE)
# Sourced code keeps its variables, and an interrupt can return from it.
# A trap that has returned may not fire again, so each run sets it anew.
BASH_LOOP = """
trap : INT
while IFS= read -r -d '' -u {orders} _godel_order || (($? > 128)); do
    [[ $_godel_order ]] || continue
    trap 'return 130 2>/dev/null' INT
    eval "$_godel_order" {orders}<&- {statuses}>&-
    echo $? >&{statuses}
done
"""


class Outlet:
    """Takes over the standard output and error, so that it also hears child processes.

    One thread does all the sending, and so no interrupt can cut a line short.
    """

    def __init__(self) -> None:
        self.wire = os.fdopen(os.dup(1), "wb")
        self.events: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self.bell, self.ringer = os.pipe()
        self.streams: dict[int, tuple[str, codecs.IncrementalDecoder]] = {}
        for fd, name in ((1, "stdout"), (2, "stderr")):
            ours, theirs = os.pipe()
            os.dup2(theirs, fd)
            os.close(theirs)
            os.set_blocking(ours, False)
            self.streams[ours] = name, codecs.getincrementaldecoder("utf-8")("replace")
            getattr(sys, name).reconfigure(
                line_buffering=True, encoding="utf-8", errors="backslashreplace"
            )
        self.is_heard = False
        threading.Thread(target=self.pump, daemon=True).start()

    def send(self, event: dict[str, Any] | None) -> None:
        """After all that has been printed. The first event begins a run, and None ends it."""
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        self.events.put(event)
        os.write(self.ringer, b"!")

    def pump(self) -> None:
        while True:
            if self.bell in select.select([self.bell, *self.streams], [], [])[0]:
                os.read(self.bell, PIPE_BYTES)
            events = [self.events.get() for _ in range(self.events.qsize())]
            self.is_heard |= bool(events)
            self.relay_output()
            for event in events:
                self.write(event)
                self.is_heard = event is not None
            self.wire.flush()

    def relay_output(self) -> None:
        for fd, (name, decoder) in list(self.streams.items()):
            with contextlib.suppress(BlockingIOError):
                output = os.read(fd, PIPE_BYTES)
                if not output:
                    del self.streams[fd]
                # A run may have begun a moment ago.
                if (text := decoder.decode(output)) and (
                    self.is_heard or not self.events.empty()
                ):
                    self.write(
                        {"type": name, "text": text, "timestamp": time.time_ns()}
                    )

    def write(self, event: dict[str, Any] | None) -> None:
        self.wire.write(b"\0" if event is None else json.dumps(event).encode() + b"\n")


def result(value: Any, is_main: bool) -> dict[str, Any]:
    """With every format that the value offers and can deliver."""
    event: dict[str, Any] = {
        "type": "result",
        "text": repr(value),
        "is_main_result": is_main,
    }
    for name in FORMATS:
        with contextlib.suppress(Exception):
            content = offer(value, name)
            if isinstance(content, bytes):
                event[name] = (
                    content.decode()
                    if name == "svg"
                    else base64.b64encode(content).decode()
                )
            elif content is not None:
                event[name] = json.loads(json.dumps(content, allow_nan=False))
    return event


def offer(value: Any, name: str) -> Any:
    if name == "json" and isinstance(value, (dict, list)):
        return value
    if name == "png" and isinstance(
        value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ())
    ):
        return drawn(value)
    content = getattr(value, f"_repr_{name}_")()
    # A pair is the content and its metadata.
    return content[0] if isinstance(content, tuple) else content


def drawn(figure: Any) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", bbox_inches="tight")
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close(figure)
    return image.getvalue()


class Python:
    def __init__(self, outlet: Outlet) -> None:
        self.outlet = outlet
        self.loop: Any = None
        # A module of its own, so that what the code defines can be pickled.
        self.kernel, sys.modules["__main__"] = (
            sys.modules["__main__"],
            types.ModuleType("__main__"),
        )
        self.names = vars(sys.modules["__main__"])
        vars(builtins)["display"] = self.display
        os.environ.setdefault("MPLBACKEND", "agg")
        warnings.filterwarnings("ignore", ".*non-(interactive|GUI)", UserWarning)

    def display(self, *values: Any) -> None:
        for value in values:
            self.outlet.send(result(value, is_main=False))

    def run(self, code: str, env: dict[str, str], count: int) -> None:
        name = f"<run {count}>"
        linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
        statements = parse(code, name)
        last = statements.body[-1] if statements.body else None
        with variables(env):
            if isinstance(last, ast.Expr):
                statements.body.pop()
            self.evaluate(statements, name, "exec")
            value = (
                self.evaluate(ast.Expression(last.value), name, "eval")
                if isinstance(last, ast.Expr)
                else None
            )
        if value is not None:
            self.outlet.send(result(value, is_main=True))
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            self.display(*map(pyplot.figure, pyplot.get_fignums()))

    def evaluate(self, tree: ast.Module | ast.Expression, name: str, mode: str) -> Any:
        code = compile(
            tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True
        )
        value = eval(code, self.names)
        if not code.co_flags & inspect.CO_COROUTINE:
            return value
        import asyncio

        self.loop = self.loop or asyncio.new_event_loop()
        task = self.loop.create_task(value)
        try:
            return self.loop.run_until_complete(task)
        finally:
            task.cancel()


def parse(code: str, name: str) -> ast.Module:
    """In code that is not Python as it stands, a line that begins with `!` is a shell command."""
    with contextlib.suppress(SyntaxError):
        return ast.parse(code, name)
    command = "{}_ = __import__('subprocess').call({!r}, shell=True)"
    return ast.parse(
        SHELL_LINE.sub(lambda line: command.format(*line.groups()), code), name
    )


@contextlib.contextmanager
def variables(env: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in env if name in os.environ}
    try:
        os.environ.update(env)
        yield
    finally:
        for name in env.keys() & os.environ.keys():
            del os.environ[name]
        os.environ.update(before)


class ExitStatus(Exception):
    """Bash's last command failed."""


class Bash:
    def __init__(self) -> None:
        self.start()

    def start(self) -> None:
        (orders, to_orders), (from_statuses, statuses) = os.pipe(), os.pipe()
        loop = BASH_LOOP.format(orders=orders, statuses=statuses)
        self.shell = subprocess.Popen(["bash", "-c", loop], pass_fds=(orders, statuses))
        os.close(orders)
        os.close(statuses)
        self.orders, self.statuses = os.fdopen(to_orders, "w"), os.fdopen(from_statuses)

    def run(self, code: str, env: dict[str, str], count: int) -> None:
        if "\0" in code + "".join(env.values()) or not all(
            name.isidentifier() for name in env
        ):
            raise ValueError(
                "bash takes no NUL, and no variable whose name is not an identifier"
            )
        assignments = " ".join(
            f"{name}={shlex.quote(value)}" for name, value in env.items()
        )
        with contextlib.suppress(BrokenPipeError):
            print(
                f"{assignments} source <(printf %s {shlex.quote(code)})",
                end="\0",
                file=self.orders,
                flush=True,
            )
        status = self.statuses.readline().strip()
        if not status:
            status = str(self.shell.wait())
            self.start()
        if status != "0":
            raise ExitStatus(status)


def error(cause: BaseException) -> dict[str, Any]:
    """Its traceback begins in the client's code."""
    frames = cause.__traceback__
    while frames and not frames.tb_frame.f_code.co_filename.startswith("<run "):
        frames = frames.tb_next
    lines = traceback.format_exception(type(cause), cause, frames)
    value = lines[-1]
    with contextlib.suppress(Exception):
        value = str(cause)
    return {
        "type": "error",
        "name": type(cause).__name__,
        "value": value,
        "traceback": "".join(lines),
    }


def main() -> None:
    is_interruptible = False

    def interrupt(number: int, frame: types.FrameType | None) -> None:
        if is_interruptible:
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    orders, outlet, pid = os.fdopen(os.dup(0), "rb"), Outlet(), os.getpid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    language = Bash() if sys.argv.pop() == "bash" else Python(outlet)
    for count, order in enumerate(map(json.loads, orders), start=1):
        outlet.send({"type": "number_of_executions", "execution_count": count})
        try:
            try:
                # Bash gets the interrupt too, and answers for itself.
                is_interruptible = isinstance(language, Python)
                language.run(order["code"], order["env"], count)
            finally:
                is_interruptible = False
        except BaseException as cause:  # noqa: BLE001
            outlet.send(error(cause))
        if os.getpid() != pid:
            # The code forked, and only one of the two may read orders.
            os._exit(0)
        outlet.send(None)


main()
