"""Takes the node's calls, which come through processes that envd starts."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

from . import commands, files, survey, workload
from .calls import Call, Fault, changed
from .memory import AGENT, HOME, state

# Of the calls that are over, whose last bytes the node may have missed.
KEPT_CALLS = 8

calls: dict[str, Call] = {}


def adopt(call: Call) -> bool:
    """False for an order that is out of date. A newer one ends the calls of nodes that came before."""
    term = call.json()
    with changed:
        if term["order"] < state.order:
            return False
        state.order = term["order"]
        state.until = time.time() + term["leftMillis"] / 1000
        # By our own clock, so a call that was slow to arrive gains nothing.
        if term.get("deadlineMillis") is not None:
            state.until = min(state.until, term["deadlineMillis"] / 1000)
        state.save()
        for other in calls.values():
            if other.caller != call.caller:
                other.hang_up()
        return True


def term_in_force() -> object:
    now = time.time()
    return {
        "order": state.order,
        "leftMillis": 0 if state.is_ending else max(0, int((state.until - now) * 1000)),
        "clockMillis": int(now * 1000),
        "workdir": state.workdir,
    }


def lease(call: Call) -> object:
    with changed:
        if not state.is_ending and adopt(call):
            workload.freezer.settle()
        return term_in_force()


def stop(call: Call) -> object:
    if adopt(call):
        workload.end()
    return term_in_force()


def halt(_call: Call) -> None:
    state.until = 0
    workload.end()


def begin(call: Call) -> object:
    request = call.json()
    if request["incarnation"] != state.incarnation or state.is_ending:
        halt(call)
    with changed:
        state.incarnation, state.pids, state.is_ending = (
            request["incarnation"],
            request["pids"],
            False,
        )
        state.save()
        workload.freezer.settle()
    return state.files_since or 0


def clear(call: Call) -> None:
    for name in os.listdir(HOME) if call.json()["all"] else ["repo"]:
        files.remove(os.path.join(HOME, name))


def furnish(call: Call) -> None:
    request = call.json()
    with changed:
        state.files_since = request["since"]
        state.workdir = os.path.join(HOME, "repo") if request["inRepo"] else HOME
        state.save()


def hang_up(call: Call) -> None:
    for name in call.path.split():
        if other := calls.get(name):
            other.hang_up()


# These answer with what they return.
UNARY: dict[str, Callable[[Call], object]] = {
    "lease": lease,
    "stop": stop,
    "halt": halt,
    "begin": begin,
    "clear": clear,
    "furnish": furnish,
    "hang_up": hang_up,
    "release": commands.release,
    "acknowledge": commands.acknowledge,
    "send_input": commands.send_input,
    "signal": commands.signal,
    "update": commands.update,
    "unpack": files.unpack,
    "place": files.place,
}
STREAMING = {
    "start": commands.start,
    "pack": files.pack,
    "survey": survey.survey,
    "fetch": survey.fetch,
}


def answer(call: Call, verb: str) -> None:
    try:
        if verb in STREAMING:
            STREAMING[verb](call)
        elif verb in UNARY:
            result = UNARY[verb](call)
            call.send(json.dumps({} if result is None else result).encode())
        else:
            raise Fault(
                "unimplemented",
                f"this sandbox was made by a release that has no `{verb}`",
            )
    except Exception as cause:  # noqa: BLE001
        call.finish(Fault.of(cause))
    else:
        call.finish(None)


def converse(connection: socket.socket) -> None:
    with (
        contextlib.suppress(OSError, ValueError),
        connection,
        connection.makefile("rb") as received,
    ):
        head: dict[str, Any] = json.loads(received.readline())
        with changed:
            if head["id"] not in calls and head["verb"]:
                for over in [name for name, call in calls.items() if call.is_over][
                    :-KEPT_CALLS
                ]:
                    del calls[over]
                calls[head["id"]] = Call(head, received)
                threading.Thread(
                    target=answer, args=[calls[head["id"]], head["verb"]], daemon=True
                ).start()
            call = calls.get(head["id"])
        if call:
            call.relay(connection, head["offset"])


def serve() -> None:
    """Returns in the first process, once some steward listens."""
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(f"\0godel-{AGENT}")
    except OSError:
        return
    listener.listen(1024)
    if os.fork():
        return
    os.setsid()
    os.chdir("/")
    nothing = os.open(os.devnull, os.O_RDWR)
    for standard in range(3):
        os.dup2(nothing, standard)
    # So that `pkill python` passes it by.
    with open("/proc/self/comm", "w") as name:
        name.write("godel-steward")
    threading.Thread(target=workload.enforce_lease, daemon=True).start()
    while True:
        # Out of threads or descriptors, it drops one call.
        with contextlib.suppress(OSError, RuntimeError):
            threading.Thread(
                target=converse, args=[listener.accept()[0]], daemon=True
            ).start()
