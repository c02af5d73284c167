"""Words an exception for the model: its own lines, and none of ours or a library's."""

from __future__ import annotations

MAX_FRAMES = 8
MAX_CAUSES = 2


def describe(error: BaseException, sources: dict[str, str]) -> str:
    lines = [*_frames(error, sources), _summary(error, sources)]
    if "LazyText" in lines[-1] and "context.finditer" not in lines[-1]:
        from godel_repl.lazy import ADVICE

        lines.append(ADVICE)
    for _ in range(MAX_CAUSES):
        implied = None if error.__suppress_context__ else error.__context__
        cause = error.__cause__ or implied
        if cause is None:
            break
        lines.append(f"Caused by {_summary(cause, sources)}")
        error = cause
    return "\n".join(lines)


def _frames(error: BaseException, sources: dict[str, str]) -> list[str]:
    places = []
    trace = error.__traceback__
    while trace:
        code = trace.tb_frame.f_code
        if code.co_filename in sources:
            places.append((code.co_filename, trace.tb_lineno, code.co_name))
        trace = trace.tb_next
    if isinstance(error, SyntaxError) and error.filename in sources:
        places.append((error.filename, error.lineno or 1, "<module>"))
    hidden, half = len(places) - MAX_FRAMES, MAX_FRAMES // 2
    if hidden > 0:
        del places[half:-half]
    frames = [_frame(*place, sources) for place in places]
    if hidden > 0:
        frames.insert(half, f"  [{hidden} more]")
    return ["Traceback (most recent call last):", *frames] if frames else []


def _frame(file: str, line: int | None, function: str, sources: dict[str, str]) -> str:
    inside = "" if function == "<module>" else f", in {function}"
    text = "".join(sources[file].split("\n")[(line or 1) - 1 :][:1]).strip()
    return f"  {file.strip('<>')}, line {line}{inside}\n    {text[:200]}"


def _summary(error: BaseException, sources: dict[str, str]) -> str:
    try:
        is_ours = isinstance(error, SyntaxError) and error.filename in sources
        message = str(error.args[0] if is_ours else error)
    except BaseException:  # noqa: BLE001
        message = "(its __str__ failed)"
    if len(message) > 2000:
        message = f"{message[:1500]} [...] {message[-500:]}"
    name = type(error).__name__
    return f"{name}: {message}" if message else name
