"""Fetches the text of a lazy context from the node. Offsets are those of the whole context."""

from __future__ import annotations

from godel_repl import link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

PAGE = 1 << 13
WINDOW = 1 << 21
PREFETCH = 3
# The most that becomes one str.
MAX_STRING = 16_000_000

# Code that looks around a match reads what has just been fetched.
_recent = (0, "")


def read(start: int, end: int) -> str:
    at, text = _recent
    if start >= end:
        return ""
    if at <= start and end <= at + len(text):
        return text[start - at : end - at]
    if end - start > WINDOW:
        return "".join(scan(start, end))
    at = start - start % PAGE
    return _receive(at, link.request("read", at, end + PAGE))[start - at : end - at]


def scan(start: int, end: int) -> Iterator[str]:
    """Windows start small, because many scans end early."""
    pending: list[tuple[int, Iterator[bytes]]] = []
    size = min(1 << 15, WINDOW)
    while pending or start < end:
        while start < end and len(pending) <= PREFETCH:
            stop = min(start + size, end)
            pending.append((start, link.request("read", start, stop)))
            start, size = stop, min(2 * size, WINDOW)
        yield _receive(*pending.pop(0))


def _receive(start: int, reply: Iterator[bytes]) -> str:
    global _recent
    text = next(reply).decode()
    _recent = (start, text)
    return text
