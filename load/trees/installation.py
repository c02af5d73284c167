"""The `godel` under test, on a data folder of its own."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# A price makes it hold and settle each call, as it would with a real model.
SCRIPTED = ["--model", "openai/scripted", "--price", "1,1", "--budget", "1000"]


@contextmanager
def scratch() -> Iterator[Path]:
    """In /var/tmp by default, because /tmp is often in memory, where a sync is free."""
    parent = os.environ.get("TMPDIR", "/var/tmp")
    with tempfile.TemporaryDirectory(prefix="godel-load-", dir=parent) as folder:
        yield Path(folder)


def environment_for(url: str) -> dict[str, str]:
    """Nothing of the user's, so that no client finds another key, server or proxy."""
    return {"PATH": os.defpath, "OPENAI_BASE_URL": url, "OPENAI_API_KEY": "scripted"}


class Godel:
    """Its first command starts a node."""

    def __init__(
        self, binary: Path, environment: dict[str, str], wrapper: Sequence[str] = ()
    ) -> None:
        self.command = [*wrapper, str(binary.resolve())]
        self.environment = environment

    def call(self, *words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [*self.command, *words],
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )

    def ask(self, question: str, context: Path, flags: Sequence[str]) -> Any:
        """The tree, however it ended."""
        ran = self.call(
            "rlm", "run", question, "--context", str(context), "--json", *flags
        )
        tree = json.loads(ran.stdout or "{}")
        if "state" not in tree:
            raise SystemExit(f"godel rlm run failed: {ran.stderr}{ran.stdout}")
        return tree


@contextmanager
def installed(
    binary: Path, environment: dict[str, str], wrapper: Sequence[str] = ()
) -> Iterator[Godel]:
    with scratch() as folder:
        own = {"GODEL_DATA_DIR": str(folder / "data")}
        godel = Godel(binary, environment | own, wrapper)
        try:
            yield godel
        finally:
            godel.call("node", "stop")
