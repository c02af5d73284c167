"""Carries out the node's commands, one at a time."""

from __future__ import annotations

import _ast
import _signal  # type: ignore[import-not-found]
import _thread
import posix
import sys

from godel_repl import link, names

sources: dict[str, str] = {}
_is_interruptible = False
_stdout = sys.stdout


def serve() -> None:
    link.connect()
    _signal.signal(_signal.SIGINT, _interrupt)
    _thread._excepthook = _report_thread
    _capture_output()
    while True:
        command, *arguments = link.unpack(link.commands.get()[1])
        error, answer, draft = _attempt(command, arguments)
        if posix.getpid() != link.PID:
            posix._exit(0)  # The block forked, and this is the copy.
        _capture_output()
        names.put_back()
        _stdout.flush()
        posix.write(link.OUTPUT, link.END_OF_OUTPUT)
        optional = (
            "" if text is None else f"={text}" for text in (error, answer, draft)
        )
        link.send("done", *optional)


def _attempt(
    command: str, arguments: list[str]
) -> tuple[str | None, str | None, str | None]:
    """The error, the answer and the draft."""
    global _is_interruptible
    draft = None
    try:
        try:
            _is_interruptible = True
            if command == "bytecode":
                return None, __loader__.bytecode(), None  # type: ignore[name-defined]
            if command == "variable":
                return None, names.variable(*arguments), None
            try:
                (_open if command == "open" else _run)(*arguments)
            except names.Finished:
                pass
            finally:
                answer, draft = names.take_answer()
            return None, answer, draft
        finally:
            _is_interruptible = False
    except BaseException as error:  # noqa: BLE001
        from godel_repl.failure import describe

        return describe(error, sources), None, draft


def _open(form: str, content: str) -> None:
    if form == "length":
        from godel_repl.lazy import LazyText

        names.install(LazyText(0, int(content)))
    else:
        names.install(_take_text(content) if form == "file" else content)


def _take_text(path: str) -> str:
    """Mapping the file spares a copy of it."""
    from mmap import ACCESS_READ, mmap

    with open(path, "rb", buffering=0) as file:
        posix.unlink(path)
        with mmap(file.fileno(), 0, access=ACCESS_READ) as content:
            return str(content, "utf-8")


def _run(number: str, code: str) -> None:
    file = f"<block {number}>"
    sources[file] = code
    if "site" not in sys.modules and ("import" in code or "help" in code):
        import site

        site.main()  # Installed packages, which -S left out.
    names.prepare_for(code)
    tree = compile(code, file, "exec", _ast.PyCF_ONLY_AST, dont_inherit=True)
    assert isinstance(tree, _ast.Module)
    shown = None
    if tree.body and isinstance(last := tree.body[-1], _ast.Expr):
        tree.body.pop()
        shown = compile(_ast.Expression(last.value), file, "eval", dont_inherit=True)
    try:
        exec(compile(tree, file, "exec", dont_inherit=True), names.variables)  # noqa: S102
        if shown and (value := eval(shown, names.variables)) is not None:
            print(repr(value))
    except SystemExit as exit:
        if exit.code:
            raise


def _capture_output() -> None:
    """Both descriptors lead to the node, whatever the last block did to them."""
    global _stdout
    posix.dup2(link.OUTPUT, 1)
    posix.dup2(link.OUTPUT, 2)
    try:
        _stdout.reconfigure(  # type: ignore[union-attr]
            encoding="utf-8", errors="backslashreplace", line_buffering=True
        )
    except ValueError:  # Closed or detached.
        _stdout = open(  # noqa: SIM115
            1, "w", 1, encoding="utf-8", errors="backslashreplace", closefd=False
        )
    sys.stdout = sys.stderr = _stdout


def _interrupt(*_: object) -> None:
    if not _is_interruptible:
        return
    if "threading" in sys.modules:
        from godel_repl import threads

        threads.interrupt(sources)
    raise KeyboardInterrupt


def _report_thread(death: _thread._ExceptHookArgs) -> None:
    from godel_repl.failure import describe

    if death.exc_value is not None and death.exc_type is not SystemExit:
        print(f"In a thread: {describe(death.exc_value, sources)}")
