"""Calls to models and to children. A failed one gives a string that starts with "Error: "."""

from __future__ import annotations

from godel_repl import link, names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    # The kind, the model, the child's question, and the text or where it is in the context.
    Query = tuple[str, str, str, str]
    Results = Iterator[tuple[int, str]]

MAX_BATCH = 10_000
# Shorter text is cheaper to send than to look for.
MIN_REFERENCE = 16_384
MAX_MISSES = 4

# Replies of models that begin as failures do, such as a line quoted from a log.
lookalikes: set[str] = set()


def llm_query(prompt: object, model: object = None) -> str:
    return llm_query_batched([prompt], model)[0]


def llm_query_batched(prompts: object, model: object = None) -> list[str]:
    return _in_order(_calls(prompts, model))


def llm_query_as_completed(prompts: object, model: object = None) -> Results:
    return _ask(_calls(prompts, model), "each")


def rlm_query(prompt: object, model: object = None) -> str:
    return rlm_query_batched([prompt], model)[0]


def rlm_query_batched(prompts: object, model: object = None) -> list[str]:
    return _in_order(_children([(None, prompt) for prompt in several(prompts)], model))


def rlm_query_as_completed(prompts: object, model: object = None) -> Results:
    tasks = [(None, prompt) for prompt in several(prompts)]
    return _ask(_children(tasks, model), "each")


def rlm_agent(query: object, context: object, model: object = None) -> str:
    return _in_order(_children([(query, context)], model))[0]


def rlm_agent_batched(
    queries: object, contexts: object = None, model: object = None
) -> list[str]:
    return _in_order(_children(_pair(queries, contexts), model))


def rlm_agent_as_completed(
    queries: object, contexts: object = None, model: object = None
) -> Results:
    return _ask(_children(_pair(queries, contexts), model), "each")


def several(items: Any) -> list[Any]:
    """A lone prompt is a batch of one, not of its characters."""
    is_message = isinstance(items, dict) and "content" in items
    if is_message or isinstance(items, (str, bytes, slice, type(names.context))):
        return [items]
    if isinstance(items, dict) or hasattr(items, "columns"):
        # Iterating would give only the keys.
        raise TypeError("pass a list, such as a dict's values or a table's column")
    batch = [item for _, item in zip(range(MAX_BATCH + 1), items)]
    if len(batch) > MAX_BATCH:
        raise ValueError(
            f"a batch can have {MAX_BATCH:,} items; send fewer, larger ones"
        )
    return batch


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        raise TypeError("expected text, got None")
    if isinstance(value, (bytes, bytearray)):
        return value.decode(errors="replace")
    if isinstance(value, dict):
        return _mapping_as_text(value)
    if isinstance(value, (list, tuple)) or hasattr(value, "__next__"):
        return "\n".join(as_text("" if item is None else item) for item in value)  # type: ignore[attr-defined]
    # The str() of a large table or array leaves most of it out.
    if hasattr(value, "to_csv"):
        return str(value.to_csv())
    if hasattr(value, "tolist"):
        return as_text(value.tolist())
    return str(value)


def _mapping_as_text(value: dict[object, object]) -> str:
    if value.keys() == {"role", "content"}:
        speaker = "" if value["role"] == "user" else f"{value['role']}: "
        return speaker + as_text(value["content"])
    if value.keys() == {"type", "text"} and value["type"] == "text":
        return as_text(value["text"])
    import json

    try:
        return json.dumps(value, ensure_ascii=False, default=str)
    except TypeError:  # Keys that JSON lacks.
        return str(value)


def _pair(queries: object, contexts: object) -> list[tuple[object, object]]:
    """One question for all contexts, one context for all questions, one each, or pairs."""
    left = several(queries)
    if contexts is None:
        if not all(isinstance(pair, (tuple, list)) and len(pair) == 2 for pair in left):
            raise TypeError("pass queries and contexts, or (query, context) pairs")
        return left
    right = several(contexts)
    if len(left) == 1:
        left *= len(right)
    elif len(right) == 1:
        right *= len(left)
    if len(left) != len(right):
        raise ValueError(f"got {len(left)} queries for {len(right)} contexts")
    return list(zip(left, right))


def _calls(prompts: object, model: object) -> list[Query]:
    return [("call", str(model or ""), "", as_text(p)) for p in several(prompts)]


def _children(tasks: list[Any], model: object) -> list[Query]:
    finder = _Finder()
    queries = []
    for query, piece in tasks:
        question = "" if query is None else as_text(query)
        kind, text = finder.refer_to(piece)
        queries.append((kind, str(model or ""), question, text))
    return queries


class _Finder:
    """Recognises pieces of the context. Those of a batch mostly follow one another."""

    def __init__(self) -> None:
        self.start = self.misses = 0

    def refer_to(self, piece: object) -> tuple[str, str]:
        context = names.context
        if isinstance(piece, slice):
            start, end, step = piece.indices(len(context))
            if step != 1:
                raise ValueError("a slice of the context cannot have a step")
            return "span", f"{start} {max(start, end)}"
        if not isinstance(context, str) and isinstance(piece, type(context)):
            return "span", f"{piece.start} {piece.end}"
        text = as_text(piece)
        if text is context:
            return "span", f"0 {len(text)}"
        if isinstance(context, str) and self._find(text, context):
            return "span", f"{self.start} {self.start + len(text)}"
        return "text", text

    def _find(self, text: str, context: str) -> bool:
        if len(text) < MIN_REFERENCE or self.misses == MAX_MISSES:
            return False
        found = context.find(text, self.start)
        if found < 0 and self.start:
            found = context.find(text, 0, self.start + len(text))
        if found < 0:
            self.misses += 1
            return False
        self.start = found
        return True


def _in_order(queries: list[Query]) -> list[str]:
    return [text for _, text in sorted(_ask(queries, "all"))]


def _ask(queries: list[Query], delivery: str) -> Results:
    if not queries:
        return iter(())
    fields = (field for query in queries for field in query)
    return _results(link.request("ask", delivery, *fields), queries)


def _results(replies: Iterator[bytes], queries: list[Query]) -> Results:
    missing = set(range(len(queries)))
    for reply in replies:
        fields = link.unpack(reply)
        for mark, text in zip(fields[::2], fields[1::2]):
            index = int(mark)
            # A child's answer may be a failure that it passed on.
            is_reply = mark[0] == "+" and queries[index][0] == "call"
            if is_reply and text.startswith("Error: "):
                lookalikes.add(text.strip())
            missing.discard(index)
            yield index, text
    for index in sorted(missing):
        yield index, "Error: the call ended without a result"
