"""What `python3 -S -c` runs. The modules of `godel_repl` arrive as environment variables.

Every child of a tree pays for this start, so a module is compiled only when it is first used, and
those that always are stick to what is built into the interpreter. A child gets them compiled.
"""

from __future__ import annotations

import marshal
import posix
import sys
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import MAGIC_NUMBER, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import CodeType, ModuleType


class Embedded:
    """Imports our own modules."""

    def __init__(self) -> None:
        self.sources: dict[str, bytes] = {}
        for variable in [key for key in posix.environ if key.startswith(b"godel_repl")]:
            name = variable.decode().replace("__", ".")
            self.sources[name] = posix.environ.pop(variable)
            posix.unsetenv(variable)
        given = bytes.fromhex(self.sources.pop("godel_repl.bytecode", b"").decode())
        self.compiled: dict[str, CodeType] = {}
        if given.startswith(MAGIC_NUMBER):
            self.compiled = marshal.loads(given[len(MAGIC_NUMBER) :])

    def code_of(self, name: str) -> CodeType:
        if name not in self.compiled:
            self.compiled[name] = compile(self.sources[name], f"<{name}>", "exec")
        return self.compiled[name]

    def bytecode(self) -> str:
        """What has been compiled so far, and the calls, which most blocks make."""
        self.code_of("godel_repl.calls")
        return (MAGIC_NUMBER + marshal.dumps(self.compiled)).hex()

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in self.sources:
            return None
        return ModuleSpec(name, self, is_package="." not in name)  # type: ignore[arg-type]

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(self.code_of(module.__name__), vars(module))  # noqa: S102


class Seeded:
    """Seeds random generators as they are imported, so that a replay draws the same numbers."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, _target: object = None
    ) -> ModuleSpec | None:
        if name not in ("random", "numpy.random"):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_seed(module: ModuleType) -> None:
                execute(module)
                module.seed(0)

            spec.loader.exec_module = execute_and_seed  # type: ignore[method-assign]
        return spec


if __name__ == "__main__":
    if sys.hexversion < 0x03090000:
        sys.exit("python3 is older than 3.9")
    sys.meta_path[:0] = [Embedded(), Seeded()]
    from godel_repl.session import serve

    serve()
