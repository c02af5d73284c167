"""Regular expressions over text that comes a window at a time."""

from __future__ import annotations

from godel_repl import windows

TYPE_CHECKING = False
if TYPE_CHECKING:
    import re
    from collections.abc import Iterator

    Pattern = str | re.Pattern[str]
    # Each with the offset of the text that it was found in.
    Matches = Iterator[tuple[int, re.Match[str]]]

# A match is sure to be found if all that decides it lies within this many characters.
REACH = 1 << 16


def find(
    pattern: re.Pattern[str], source: Iterator[str], length: int, longest: int
) -> Matches:
    """A match near the end of what has been read waits for the next window, which may change it."""
    text, offset, position = "", 0, 0
    empty_at, reach = -1, max(REACH, longest)
    while True:
        text += next(source, "")
        is_last = offset + len(text) >= length
        settled = len(text) if is_last else len(text) - reach
        resume = settled
        for match in pattern.finditer(text, position):
            start, end = match.span()
            if end > settled:
                resume = min(start, settled)
                break
            position = end
            if start == end:
                if empty_at == offset + end:
                    continue
                empty_at = offset + end
            yield offset, match
        if is_last:
            return
        position = max(position, resume)
        dropped = max(position - reach, 0)
        text, offset, position = text[dropped:], offset + dropped, position - dropped
        if len(text) > windows.MAX_STRING:
            raise ValueError("a match is too large for one str; narrow the pattern")


class Match:
    """Like re.Match, but it keeps no window alive, and its offsets are not a window's."""

    __slots__ = ("_offset", "_spans", "_texts", "re")

    def __init__(self, offset: int, match: re.Match[str]) -> None:
        self.re = match.re
        self._offset = offset
        self._spans = match.regs
        self._texts: tuple[str | None, ...] = (match[0], *match.groups())

    def __repr__(self) -> str:
        return f"<Match span={self.span()}, match={self[0]!r:.200}>"

    def __getitem__(self, group: int | str) -> str | None:
        return self._texts[self._number(group)]

    def group(self, *groups: int | str) -> str | tuple[str | None, ...] | None:
        texts = tuple(self[group] for group in groups or (0,))
        return texts[0] if len(texts) == 1 else texts

    def groups(self, default: object = None) -> tuple[object, ...]:
        return tuple(default if text is None else text for text in self._texts[1:])

    def groupdict(self, default: object = None) -> dict[str, object]:
        groups = self.groups(default)
        return {name: groups[number - 1] for name, number in self.re.groupindex.items()}

    def span(self, group: int | str = 0) -> tuple[int, int]:
        start, end = self._spans[self._number(group)]
        return (-1, -1) if start < 0 else (self._offset + start, self._offset + end)

    def start(self, group: int | str = 0) -> int:
        return self.span(group)[0]

    def end(self, group: int | str = 0) -> int:
        return self.span(group)[1]

    def _number(self, group: int | str) -> int:
        return self.re.groupindex[group] if isinstance(group, str) else group
