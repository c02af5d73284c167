"""Stands in for a context that is too large to be a str."""

from __future__ import annotations

import re
from operator import index

from godel_repl import patterns, windows

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import NoReturn

    from godel_repl.patterns import Match, Pattern

ADVICE = (
    "Use context[a:b], context.lines(), context.chunks(size), context.views(size), "
    "context.finditer(regex), context.findall(regex) or context.count(text)."
)


class LazyText:
    """Characters `start` to `end` of the context. Its methods count from its own start."""

    def __init__(self, start: int, end: int) -> None:
        self.start, self.end = start, end

    def __len__(self) -> int:
        return self.end - self.start

    def __repr__(self) -> str:
        return f"<LazyText of {len(self):,} characters, from {self.start:,}>"

    def __str__(self) -> str:
        if len(self) > windows.MAX_STRING:
            raise ValueError(f"{self!r} is too large for one str. {ADVICE}")
        return windows.read(self.start, self.end)

    def __add__(self, other: str) -> str:
        return str(self) + other

    def __radd__(self, other: str) -> str:
        return other + str(self)

    def __iter__(self) -> NoReturn:
        raise TypeError(f"{self!r} is not read a character at a time. {ADVICE}")

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"{self!r} is not a str, and has no {name}. {ADVICE}")

    def __contains__(self, text: str) -> bool:
        return self.find(text) >= 0

    def __getitem__(self, key: int | slice) -> str | LazyText:
        """A str, or a view if that would be too large."""
        if not isinstance(key, slice):
            at = range(self.start, self.end)[key]
            return windows.read(at, at + 1)
        if key.step not in (None, 1):
            raise ValueError("a slice of the context cannot have a step")
        view = self.view(key.start, key.stop)
        return view if len(view) > windows.MAX_STRING else str(view)

    def view(self, start: int | None = None, end: int | None = None) -> LazyText:
        span = range(self.start, self.end)[start:end]
        return LazyText(span.start, max(span.start, span.stop))

    def views(self, size: int, overlap: int = 0) -> list[LazyText]:
        return [self.view(at, at + size) for at in self._starts(size, overlap)]

    def chunks(self, size: int = 100_000, overlap: int = 0) -> Iterator[str]:
        if size > windows.MAX_STRING:
            raise ValueError(
                f"size can be {windows.MAX_STRING:,}; views() has no limit"
            )
        source = windows.scan(self.start, self.end)
        text, offset = "", 0
        for at in self._starts(size, overlap):
            while offset + len(text) < min(at + size, len(self)):
                text, offset = text[at - offset :] + next(source), at
            yield text[at - offset : at - offset + size]

    def _starts(self, size: int, overlap: int) -> range:
        if not 0 <= index(overlap) < index(size):
            raise ValueError(
                "size must be positive, and overlap from 0 to less than size"
            )
        return range(0, min(len(self), max(len(self) - overlap, 1)), size - overlap)

    def lines(self) -> Iterator[str]:
        """Without their LF or CRLF."""
        rest = ""
        for chunk in self.chunks(windows.WINDOW // 16):
            text = rest + chunk
            lines = (text.replace("\r\n", "\n") if "\r" in text else text).split("\n")
            rest = lines.pop()
            if len(rest) > windows.MAX_STRING:
                raise ValueError("a line is too large for one str; use chunks(size)")
            yield from lines
        if rest:
            yield rest

    splitlines = lines

    def startswith(self, text: str) -> bool:
        return str(self.view(0, len(text))) == text

    def endswith(self, text: str) -> bool:
        return not text or str(self.view(-len(text))) == text

    def find(self, text: str, start: int | None = None, end: int | None = None) -> int:
        view = self.view(start, end)
        for offset, window in view._overlapping(len(text) - 1):
            if (found := window.find(text)) >= 0:
                return view.start - self.start + offset + found
        return -1

    def count(self, text: str) -> int:
        if not text or any(text.startswith(text[at:]) for at in range(1, len(text))):
            # Occurrences can overlap, so which of them count depends on those before.
            return sum(1 for _ in self._matches(re.escape(text), 0, len(text)))
        return sum(window.count(text) for _, window in self._overlapping(len(text) - 1))

    def _overlapping(self, overlap: int) -> Iterator[tuple[int, str]]:
        offset, rest = 0, ""
        for window in windows.scan(self.start, self.end):
            text = rest + window
            yield offset, text
            used = max(len(text) - overlap, 0)
            offset, rest = offset + used, text[used:]

    def finditer(self, pattern: Pattern, flags: int = 0) -> Iterator[Match]:
        return (patterns.Match(*found) for found in self._matches(pattern, flags))

    def search(self, pattern: Pattern, flags: int = 0) -> Match | None:
        return next(self.finditer(pattern, flags), None)

    def findall(self, pattern: Pattern, flags: int = 0) -> list[str | tuple[str, ...]]:
        found = (m.groups("") or (m[0],) for _, m in self._matches(pattern, flags))
        return [groups[0] if len(groups) == 1 else groups for groups in found]

    def _matches(
        self, pattern: Pattern, flags: int, longest: int = 0
    ) -> patterns.Matches:
        source = windows.scan(self.start, self.end)
        return patterns.find(re.compile(pattern, flags), source, len(self), longest)
