"""Talks to the node, in the format that rlm/src/repl/wire.rs describes.

Two threads do all the reading and writing. An interrupt lands only in the main thread, so it never
tears a message. Importing this takes over the process's standard input and output.
"""

from __future__ import annotations

import posix
from _queue import SimpleQueue
from _thread import start_new_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

MAX_FRAME_BYTES = 128 << 20
IN_FILE, FAILED, MORE = 1, 2, 4
END_OF_OUTPUT = b"\xff\x00end of block\x00\xff"

HOME = posix.getcwd()
PID = posix.getpid()
INBOUND, OUTBOUND, OUTPUT = posix.dup(0), posix.dup(1), posix.dup(2)

commands: SimpleQueue[tuple[int, bytes]] = SimpleQueue()
_awaited = {0: commands}
_unsent: SimpleQueue[list[bytes]] = SimpleQueue()
_ids = iter(range(1, 1 << 32))


def connect() -> None:
    nothing = posix.open("/dev/null", posix.O_RDONLY)
    posix.dup2(nothing, 0)
    posix.close(nothing)
    start_new_thread(_read, ())
    start_new_thread(_write, ())


def send(*fields: object) -> None:
    encoded = [str(field).encode(errors="replace") for field in fields]
    if sum(map(len, encoded)) + 4 * len(encoded) > MAX_FRAME_BYTES:
        raise ValueError(
            f"one call or batch can carry {MAX_FRAME_BYTES >> 20} MiB; split it, "
            "or pass rlm_agent a slice(start, end) of the context"
        )
    _unsent.put(encoded)


def request(kind: str, *fields: object) -> Iterator[bytes]:
    """Asks at once. Only reading the replies waits."""
    if posix.getpid() != PID:
        raise RuntimeError("a forked process cannot make calls; use threads or a batch")
    number = next(_ids)
    replies = _awaited[number] = SimpleQueue()
    send(kind, number, *fields)
    return _receive(replies)


def unpack(payload: bytes) -> list[str]:
    fields, at = [], 0
    while at < len(payload):
        end = at + 4 + int.from_bytes(payload[at : at + 4], "little")
        fields.append(payload[at + 4 : end].decode())
        at = end
    return fields


def _receive(replies: SimpleQueue[tuple[int, bytes]]) -> Iterator[bytes]:
    flags = MORE
    while flags & MORE:
        flags, payload = replies.get()
        if flags & FAILED:
            raise RuntimeError(payload.decode())
        yield payload


def _read() -> None:
    try:
        with open(INBOUND, "rb") as pipe:
            while header := pipe.read(9):
                number, flags = int.from_bytes(header[:4], "little"), header[4]
                size = int.from_bytes(header[5:], "little")
                is_last = number and not flags & MORE
                replies = _awaited.pop(number) if is_last else _awaited[number]
                replies.put(
                    (flags, (_take if flags & IN_FILE else bytes)(pipe.read(size)))
                )
    except (OSError, MemoryError) as error:
        posix.write(OUTPUT, f"cannot read from the node: {error!r}\n".encode())
    finally:
        posix._exit(1)


def _take(name: bytes) -> bytes:
    path = f"{HOME}/{name.decode()}"
    with open(path, "rb", buffering=0) as file:
        posix.unlink(path)
        return file.readall()


def _write() -> None:
    try:
        with open(OUTBOUND, "wb", buffering=1 << 16) as pipe:
            while True:
                fields = _unsent.get()
                size = sum(map(len, fields)) + 4 * len(fields)
                pipe.write(b"\xf5" + size.to_bytes(4, "little"))
                for field in fields:
                    pipe.write(len(field).to_bytes(4, "little"))
                    pipe.write(field)
                pipe.flush()
                del fields
    finally:
        posix._exit(1)
