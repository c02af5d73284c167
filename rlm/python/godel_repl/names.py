"""The namespace of the model's code, and the ways in which that code gives its answer."""

from __future__ import annotations

import builtins
import sys
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from godel_repl.lazy import LazyText

MAX_ANSWER_CHARACTERS = 16_000_000
FUNCTIONS = {
    "calls": "llm_query llm_query_batched llm_query_as_completed "
    "rlm_query rlm_query_batched rlm_query_as_completed "
    "rlm_agent rlm_agent_batched rlm_agent_as_completed",
    "aggregate": "map_reduce majority_vote",
    "lookup": "search locate list_files read_file",
}

# A real __main__, because pickle and dataclasses look for the model's classes there.
_main = type(sys)("__main__")
_main_thread = get_ident()
_reserved: dict[str, object] = {}
_finals: list[str] = []
variables = vars(_main)
context: str | LazyText = ""
_displaced: object = None


class Finished(BaseException):
    """Ends the block that called FINAL."""


def install(text: str | LazyText) -> None:
    global context
    context = text
    _reserved.update(
        context=text, FINAL=FINAL, FINAL_VAR=FINAL_VAR, SHOW_VARS=SHOW_VARS
    )
    for module, functions in FUNCTIONS.items():
        _reserved.update((name, _deferred(module, name)) for name in functions.split())
    variables.update(_reserved, answer={"content": "", "ready": False})
    vars(builtins).update(exit=sys.exit, quit=sys.exit)
    sys.modules["godel_repl.boot"] = sys.modules["__main__"]
    sys.modules["__main__"] = _main


def _deferred(module: str, name: str) -> Callable[..., object]:
    def function(*arguments: object, **options: object) -> object:
        loaded = __import__(f"godel_repl.{module}", fromlist=[name])
        return getattr(loaded, name)(*arguments, **options)

    function.__name__ = function.__qualname__ = name
    return function


def put_back() -> None:
    for name, value in _reserved.items():
        if variables.get(name, value) is not value:
            print(f"[`{name}` is reserved, and was put back. Use another name.]")
        variables[name] = value


def prepare_for(code: str) -> None:
    """Models also use `answer` as a plain variable, so it is put back only when it is needed."""
    global _displaced
    keys = ('answer["content"]', 'answer["ready"]')
    is_needed = any(key in code.replace("'", '"') for key in keys)
    answer = variables.get("answer", "")
    if "answer" not in variables or (is_needed and not isinstance(answer, dict)):
        _displaced = answer
        variables["answer"] = {"content": answer, "ready": False}


def take_answer() -> tuple[str | None, str | None]:
    """The answer, if the block gave one, and the draft."""
    final = _finals[0] if _finals else None
    _finals.clear()
    answer = variables.get("answer")
    if not isinstance(answer, dict):
        return final, None
    if id(answer.get("content")) == id(answer):  # It meant the plain variable.
        answer["content"] = _displaced
    is_ready = answer.get("ready")
    if is_ready:
        answer["ready"] = False
        if answer.get("content") is None:
            raise ValueError('set answer["content"] before answer["ready"]')
    if hasattr(content := answer.get("content"), "__next__"):
        answer["content"] = list(content)  # type: ignore[arg-type]  # It is read after each block.
    draft = "" if answer.get("content") is None else _text(answer["content"])
    return draft if is_ready and final is None else final, draft or None


def variable(name: str) -> str:
    if name.replace("'", '"') == 'answer["content"]':
        name = "answer"
    if name not in variables:
        raise NameError(f"there is no variable {name!r}. {SHOW_VARS()}")
    value = variables[name]
    if name == "answer" and isinstance(value, dict) and "ready" in value:
        value = value.get("content")
        if value is None or (isinstance(value, str) and not value):
            raise ValueError('answer["content"] is empty')
    return _text(value)


def _text(value: object) -> str:
    # The str() of a large table or array leaves most of it out, and that of an iterator all.
    if hasattr(value, "to_csv"):
        value = value.to_csv()
    elif getattr(value, "ndim", 0) and hasattr(value, "tolist"):
        value = value.tolist()
    elif hasattr(value, "__next__"):
        value = list(value)  # type: ignore[call-overload]
    text = str(value)
    if len(text) > MAX_ANSWER_CHARACTERS:
        raise ValueError(f"an answer can have {MAX_ANSWER_CHARACTERS:,} characters")
    return text


def FINAL(value: object) -> None:
    _finals.append(_text(value))
    if get_ident() == _main_thread:
        raise Finished


def FINAL_VAR(name: object) -> None:
    """Takes the variable's name, or the variable itself."""
    if not isinstance(name, str):
        FINAL(variable("answer") if name is variables.get("answer") else name)
    elif name not in variables and any(name is v for v in list(variables.values())):
        FINAL(name)
    else:
        FINAL(variable(name.strip()))


def SHOW_VARS() -> str:
    own = [
        f"{name} ({type(value).__name__})"
        for name, value in list(variables.items())
        if name not in _reserved and name[:1] != "_" and type(value) is not type(sys)
    ]
    return f"Variables: {', '.join(own)}"
