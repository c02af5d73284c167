"""Ways to turn many results into one."""

from __future__ import annotations

from itertools import islice

from godel_repl import names
from godel_repl.calls import as_text, llm_query_batched, lookalikes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Hashable, Iterable, Iterator
    from typing import Any

    from godel_repl.lazy import LazyText

    Prompt = str | Callable[[Any], object]

# Only this many prompts are in memory at once.
MAP_BATCH = 256


def map_reduce(
    items: str | LazyText | Iterable[object],
    map_prompt: Prompt,
    reduce_prompt: Prompt,
    fan_in: int = 8,
    chunk_size: int = 100_000,
    model: object = None,
) -> str:
    """Asks about each item, then merges the results `fan_in` at a time until one is left."""
    if fan_in < 2 or chunk_size < 1:
        raise ValueError("fan_in must be at least 2, and chunk_size at least 1")
    if isinstance(items, str) or isinstance(items, type(names.context)):  # noqa: SIM101
        items = _cut_at_lines(items, chunk_size)
    prompts = (_fill(map_prompt, item, item) for item in items)
    results: list[str] = []
    while batch := list(islice(prompts, MAP_BATCH)):
        results += llm_query_batched(batch, model)
    if not results:
        raise ValueError("map_reduce got no items")
    failed = [index for index, result in enumerate(results) if _has_failed(result)]
    if len(failed) == len(results):
        return results[0]
    if failed:
        print(
            f"[map_reduce left out {len(failed)} of {len(results)} items, "
            f"starting with those at {failed[:20]}. {results[failed[0]]}]"
        )
    parts = [result for result in results if not _has_failed(result)]
    return _reduce(parts, reduce_prompt, fan_in, model)


def _reduce(parts: list[str], prompt: Prompt, fan_in: int, model: object) -> str:
    """Even a single part is reduced, so that the result always has the form that was asked for."""
    while True:
        groups = [parts[at : at + fan_in] for at in range(0, len(parts), fan_in)]
        prompts = [_fill(prompt, group, _join(group)) for group in groups]
        merged = llm_query_batched(prompts, model)
        if all(map(_has_failed, merged)):
            return f"{merged[0]}\nThe results that were not merged:\n{_join(parts)}"
        # A group that failed goes up to the next level as it is.
        parts = [_join(g) if _has_failed(m) else m for g, m in zip(groups, merged)]
        if len(parts) == 1:
            return parts[0]


def majority_vote(
    answers: Iterable[Any], key: Callable[[Any], Hashable] | None = None
) -> Any:
    """The most common answer, as first given. Failures have no vote; the earliest wins a tie."""
    ballots: dict[Hashable, list[object]] = {}
    failure = "Error: there are no answers to vote on"
    for answer in answers:
        if _has_failed(answer):
            failure = answer
        elif answer is not None:
            ballots.setdefault((key or _normalise)(answer), []).append(answer)
    return max(ballots.values(), key=len)[0] if ballots else failure


def _normalise(answer: object) -> str:
    return (
        " ".join(str(answer).casefold().split()).rstrip(".").strip("*\"'`").rstrip(".")
    )


def _has_failed(result: object) -> bool:
    if not isinstance(result, str):
        return False
    return result.startswith("Error: ") and result.strip() not in lookalikes


def _fill(prompt: Prompt, argument: object, text: object) -> object:
    return prompt(argument) if callable(prompt) else f"{prompt}\n\n{as_text(text)}"


def _join(parts: list[str]) -> str:
    return "\n\n---\n\n".join(parts)


def _cut_at_lines(text: str | LazyText, size: int) -> Iterator[str]:
    at = 0
    while at < len(text):
        chunk = str(text[at : at + size])
        if at + len(chunk) < len(text):
            chunk = chunk[: chunk.rfind("\n") + 1] or chunk
        at += len(chunk)
        yield chunk
