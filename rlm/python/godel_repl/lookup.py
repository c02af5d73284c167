"""What the node knows of the context: its index, its files and their lines."""

from __future__ import annotations

from operator import index

from godel_repl import link, names
from godel_repl.calls import as_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from godel_repl.lazy import LazyText

MAX_HITS = 1000
MODES = ("keyword", "semantic", "hybrid")

_files: dict[str, tuple[int, int]] = {}


class Record(dict[str, object]):
    """Both hit["text"] and hit.text work."""

    def __getattr__(self, name: str) -> object:
        if name not in self:
            raise AttributeError(f"no field {name!r}; there are {', '.join(self)}")
        return self[name]


def search(query: object, k: int = 10, mode: str = "keyword") -> list[Record]:
    if mode not in MODES:
        raise ValueError(f"mode must be one of {MODES}")
    if not 1 <= index(k) <= MAX_HITS:
        raise ValueError(f"k must be from 1 to {MAX_HITS}")
    rows = _rows(6, "search", as_text(query), mode, index(k))
    return [
        Record(
            start=int(start),
            end=int(end),
            score=float(score),
            file=file or None,
            line=int(line),
            text=text,
        )
        for start, end, score, file, line, text in rows
    ]


def locate(offset: int) -> Record:
    if not 0 <= index(offset) <= len(names.context):
        raise IndexError(f"offset must be from 0 to {len(names.context)}")
    [(file, line)] = _rows(2, "locate", index(offset))
    return Record(file=file or None, line=int(line))


def list_files() -> list[Record]:
    return [
        Record(name=n, start=start, end=end) for n, (start, end) in _spans().items()
    ]


def read_file(name: str) -> str | LazyText:
    if name not in _spans():
        raise FileNotFoundError(f"the context has no file {name!r}; see list_files()")
    start, end = _spans()[name]
    return names.context[start:end]


def _spans() -> dict[str, tuple[int, int]]:
    if not _files:
        _files.update(
            {n: (int(start), int(end)) for n, start, end in _rows(3, "files")}
        )
    return _files


def _rows(width: int, kind: str, *arguments: object) -> list[list[str]]:
    fields = link.unpack(next(link.request(kind, *arguments)))
    return [fields[at : at + width] for at in range(0, len(fields), width)]
